// Decides what is shown, and remembers it in the address, so that a reload or a link keeps it.

// What the reader has chosen: filters, menus, folds and "show all".
const chosen = new Map(new URLSearchParams(location.hash.slice(1)));
let printing = false;

// A plot is drawn when it nears the screen, and again if its width has changed by then.
const nearScreen = new Set();
const approaching = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      if (isIntersecting) nearScreen.add(target);
      else nearScreen.delete(target);
    }
    nearScreen.forEach(draw);
  },
  { rootMargin: "400px" },
);

// The first few of `items`, with a button for the rest, or a word if there are none.
function limited(group, items, excuse = "Nothing here matches the filters.") {
  const whole = printing || chosen.has(`all.${group.id}`);
  const shown = whole ? items : items.slice(0, Number(group.dataset.limit));
  Object.assign(group.querySelector(".nothing"), { hidden: items.length > 0, textContent: excuse });
  const hidden = shown.length === items.length;
  Object.assign(group.querySelector(".more"), { hidden, textContent: `Show all ${items.length}` });
  return shown;
}

function refreshListing(listing) {
  const [rows, filters] = [all("tbody", listing), activeFilters()];
  const passing = rows.filter((row) => passesFilters(JSON.parse(row.dataset.tags), filters));
  const shown = new Set(limited(listing, passing));
  for (const row of rows) row.hidden = !shown.has(row);
}

// Each menu offers what the filters and the menus before it leave.
function narrowedByMenus(gallery, section, figures) {
  const entry = (figure, label) => new Map(figure.choices).get(label);
  const labels = new Set(figures.flatMap((figure) => figure.choices.map(([label]) => label)));
  const menus = [];
  for (const label of labels) {
    const name = `${section}.${label}`;
    const entries = [...new Set(figures.map((figure) => entry(figure, label)))];
    const choice = entries.includes(chosen.get(name)) ? chosen.get(name) : entries[0];
    figures = figures.filter((figure) => entry(figure, label) === choice);
    if (entries.length < 2) continue;
    const options = entries.map((text) => new Option(text, text, false, text === choice));
    menus.push(element("label", {}, `${label} `, element("select", { name }, ...options)));
  }
  const focused = document.activeElement?.name;
  gallery.querySelector(".menus").replaceChildren(...menus);
  all("select", gallery).find((menu) => menu.name === focused)?.focus({ preventScroll: true });
  return figures;
}

function refreshGallery(gallery) {
  const [section, filters] = [gallery.closest(".section").id, activeFilters()];
  const every = report.figures[section];
  const passing = every.filter((figure) => passesFilters(figure.tags, filters));
  const unmet = filters.filter((menu) => !every.some((f) => passesFilters(f.tags, [menu])));
  const excuse = unmet.map((menu) => {
    const made = new Set(every.flatMap((figure) => figure.tags[menu.dataset.filter]));
    return `This was made only for ${menu.dataset.filter} = ${[...made].join(", ")}.`;
  })[0];
  const shown = limited(gallery, narrowedByMenus(gallery, section, passing), excuse);
  for (const old of all("figure", gallery)) {
    approaching.unobserve(old);
    nearScreen.delete(old);
  }
  const built = shown.map((figure) => buildFigure(figure, section));
  gallery.querySelector(".figures").replaceChildren(...built);
  built.forEach((figure) => approaching.observe(figure));
}

function refresh(root = document) {
  all(".listing", root).forEach(refreshListing);
  all(".gallery", root).forEach(refreshGallery);
}

// The reader's place: the section at the top of the screen, and how far into it they are.
function place() {
  const bar = document.getElementById("filters").getBoundingClientRect().bottom;
  const parts = all("header, main > [id]");
  const first = parts.find((part) => part.getBoundingClientRect().bottom > Math.max(bar, 0) + 40);
  return first && scrollY > 0 ? { id: first.id, top: first.getBoundingClientRect().top } : null;
}

function returnTo(where) {
  const part = where && document.getElementById(where.id);
  if (!part) return;
  const { top, height } = part.getBoundingClientRect();
  // If the section has shrunk past that point, show its end.
  const goal = scrollY + top - Math.max(where.top, Math.min(200 - height, 0));
  document.body.style.minHeight = `${goal + innerHeight}px`;
  scrollTo(0, goal);
}

function remember() {
  if (printing || location.protocol === "about:") return; // a notebook's frame has no address
  const state = new URLSearchParams([...chosen]);
  history.replaceState(place(), "", `#${state}`);
}

function restore() {
  history.scrollRestoration = "manual";
  for (const menu of all("[data-filter]")) {
    const value = chosen.get(`filter.${menu.dataset.filter}`);
    if ([...menu.options].some((option) => option.value === value)) menu.value = value;
  }
  for (const fold of all("details")) {
    if (chosen.has(`open.${fold.id}`)) fold.open = chosen.get(`open.${fold.id}`) === "1";
  }
  refresh();
  returnTo(history.state);
}

document.addEventListener("change", ({ target }) => {
  const where = place();
  chosen.set(target.name || `filter.${target.dataset.filter}`, target.value);
  refresh(target.closest(".section") ?? document);
  returnTo(where);
  remember();
});
document.addEventListener("click", ({ target }) => {
  const fold = target.closest("summary")?.parentElement;
  if (fold) chosen.set(`open.${fold.id}`, fold.open ? "0" : "1"); // it turns after this event
  if (target.matches("[data-csv]")) saveCsv(target.dataset.csv);
  if (target.matches(".more")) {
    chosen.set(`all.${target.parentElement.id}`, "1");
    refresh(target.parentElement.parentElement);
  }
  remember();
});
let resting;
addEventListener("scroll", () => {
  clearTimeout(resting);
  resting = setTimeout(remember, 100);
});

// Paper gets every section unfolded and every plot drawn, at the width that the style sheet prints.
let unfolded = [];
let beforePrint = null;
addEventListener("beforeprint", () => {
  if (printing) return;
  [printing, beforePrint] = [true, place()];
  unfolded = all("#notes:not([open]), .section:not([open], #data)");
  for (const fold of unfolded) fold.open = true;
  document.documentElement.classList.add("printing");
  refresh();
  all("figure").forEach(draw);
});
addEventListener("afterprint", () => {
  printing = false;
  for (const fold of unfolded) fold.open = false;
  document.documentElement.classList.remove("printing");
  refresh();
  returnTo(beforePrint);
});

new ResizeObserver(() => nearScreen.forEach(draw)).observe(document.body);
restore();
