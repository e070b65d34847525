// Builds, draws and saves one figure. Every number in it was made in Python.

const report = JSON.parse(document.getElementById("report-data").textContent);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

// Text goes in as text, never as markup.
function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

const activeFilters = () => all("[data-filter]").filter((menu) => menu.value);

function passesFilters(tags = {}, filters = activeFilters()) {
  return filters.every((menu) => tags[menu.dataset.filter]?.includes(menu.value) ?? true);
}

function buildFigure(figure, section) {
  const caption = element(
    "figcaption",
    {},
    element("div", {}, element("b", {}, figure.title), element("small", {}, figure.note)),
  );
  const built = element("figure", { className: figure.wide ? "wide" : "", figure }, caption);
  if (figure.example) {
    built.append(buildExample(figure.example));
    return built;
  }
  const plot = element("div", { className: "plot" });
  plot.style.height = `${figure.layout.height}px`;
  plot.style.setProperty("--least", `${figure.minWidth}px`);
  const onclick = () => saveSvg(figure, section);
  caption.append(element("button", { className: "svg", title: "Save as SVG", onclick }, "SVG"));
  built.append(
    element("div", { className: "scroll" }, plot),
    ...figure.remarks.map((remark) => element("small", { className: "remark" }, remark)),
  );
  return built;
}

// The traces that pass the filters, with one entry in the legend for each name.
// It is a copy, since plotly writes into what it is given.
function plotOf(figure) {
  const inLegend = new Set();
  const data = figure.data
    .filter((trace) => passesFilters(trace.meta))
    .map((trace) => {
      const showlegend = Boolean(trace.showlegend) && !inLegend.has(trace.name);
      if (showlegend) inLegend.add(trace.name);
      return { ...trace, showlegend };
    });
  return structuredClone({ data, layout: { ...figure.layout, template: report.template } });
}

function draw(built) {
  const plot = built.querySelector(".plot");
  if (!plot?.clientWidth || plot.layout?.width === plot.clientWidth) return;
  const { data, layout } = plotOf(built.figure);
  const quiet = { displayModeBar: false, showTips: false };
  Plotly.newPlot(plot, data, { ...layout, width: plot.clientWidth }, quiet);
}

function save(name, blob) {
  const link = element("a", { href: URL.createObjectURL(blob), download: name });
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function saveSvg(figure, section) {
  const { data, layout } = plotOf(figure);
  const room = 18 * figure.heading.split("<br>").length + 10;
  const title = { text: figure.heading, font: { size: 13 }, x: 0.02, y: 1, yanchor: "top" };
  const url = await Plotly.toImage(
    { data, layout: { ...layout, title: { ...title, pad: { t: 18 } }, margin: { t: room + layout.margin.t } } },
    { format: "svg", width: Math.max(640, figure.minWidth), height: layout.height + room },
  );
  const svg = decodeURIComponent(url.slice(url.indexOf(",") + 1));
  const narrowed = activeFilters()
    .filter((menu) => figure.tags[menu.dataset.filter]?.length > 1)
    .map((menu) => `${menu.dataset.filter} ${menu.value}`);
  const name = [section, figure.fileStem, ...narrowed].join(" ").replace(/[^\p{L}\p{N}_]+/gu, "-");
  save(`${name}.svg`, new Blob([svg], { type: "image/svg+xml" }));
}

async function saveCsv(name) {
  const packed = Uint8Array.from(atob(report.csv[name]), (character) => character.charCodeAt(0));
  const text = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  save(`${name}.csv`, new Blob([await new Response(text).blob()], { type: "text/csv" }));
}
