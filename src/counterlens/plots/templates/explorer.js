// The string explorer: a column for each token. Columns wrap as words do, so a long string or a
// long token is never cut off.

function buildExample({ tokens, depths, decoded, attention, colour }) {
  const cell = (className, text = "") => element("span", { className }, text);
  const columns = tokens.map((token, at) =>
    element(
      "button",
      { className: "column", disabled: !attention.length, onclick: () => choose(at) },
      cell("token", token),
      cell("truth", depths[at]),
      ...decoded.map(([, row]) => cell(row[at] === depths[at] ? "right" : "wrong", row[at])),
      ...attention.map(() => cell("attention")),
    ),
  );

  function choose(query) {
    columns.forEach((column, at) => column.setAttribute("aria-pressed", at === query));
    attention.forEach(([, pattern], head) => {
      const percents = report.attention[pattern].split(" ").map(Number);
      const row = percents.slice(query * tokens.length, (query + 1) * tokens.length);
      const most = Math.max(...row, 1);
      columns.forEach((column, at) => {
        const shade = column.querySelectorAll(".attention")[head];
        shade.title = `${row[at]}% of the chosen token's attention`;
        shade.style.opacity = (0.75 * row[at]) / most;
      });
    });
  }

  // Each line of columns needs the names of its rows. There are enough for a token a line, and the
  // spare ones are clipped.
  const names = ["token", "true depth", ...[...decoded, ...attention].map(([name]) => name)];
  const labels = element("div", { className: "names" }, `${names.join("\n")}\n\n`.repeat(tokens.length));
  const built = element("div", { className: "example" }, labels, ...columns);
  built.style.setProperty("--names", `${Math.max(16, ...names.map((name) => name.length)) + 1}ch`);
  built.style.setProperty("--colour", colour);
  if (attention.length) choose(Math.floor((tokens.length * 2) / 3));
  return built;
}
