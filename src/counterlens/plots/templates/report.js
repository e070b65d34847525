// Shows, hides, draws and downloads. Every figure and number was made in Python.
"use strict";

const report = JSON.parse(document.getElementById("report-data").textContent);
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

function passesFilters(item) {
  const tags = JSON.parse(item.dataset.tags);
  return all("#filters select").every(
    ({ name, value }) => !value || !(name in tags) || tags[name] === value,
  );
}

// Offers the choices that `items` have, keeps the reader's if it is still there, and applies it.
function chosenIn(menu, items) {
  const choices = [...new Set(items.map((item) => item.dataset.choice))];
  const choice = choices.includes(menu.value) ? menu.value : choices[0];
  menu.replaceChildren(...choices.map((text) => new Option(text, text, false, text === choice)));
  menu.parentElement.hidden = choices.length < 2;
  return items.filter((item) => item.dataset.choice === choice);
}

function refreshGroup(group) {
  const items = all("[data-tags]", group);
  const menu = group.querySelector(".menu select");
  const passing = items.filter(passesFilters);
  const wanted = menu ? chosenIn(menu, passing) : passing;
  const shown = new Set(wanted.slice(0, Number(group.dataset.limit)));
  for (const item of items) item.hidden = !shown.has(item);
  group.querySelector(".nothing").hidden = wanted.length > 0;
  const more = group.querySelector(".more");
  more.hidden = shown.size === wanted.length;
  more.textContent = `Show all ${wanted.length}`;
}

function refresh() {
  all(".group").forEach(refreshGroup);
  for (const remark of all(".remarks li")) remark.hidden = !passesFilters(remark);
}

// A copy each time, since plotly writes into what it is given.
function figureOf(element) {
  const panel = element.closest("figure");
  const figure = report.figures[panel.closest("section").id][panel.dataset.index];
  return structuredClone({ ...figure, layout: { ...figure.layout, template: report.template } });
}

// A plot is drawn when it nears the screen, and again if its width has changed by then.
const nearScreen = new Set();

function draw(plot) {
  const width = plot.clientWidth;
  if (!nearScreen.has(plot) || !width || plot.layout?.width === width) return;
  const { data, layout } = figureOf(plot);
  Plotly.newPlot(plot, data, { ...layout, width }, { displayModeBar: false, showTips: false });
}

const approaching = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      const plot = target.querySelector(".plot");
      if (isIntersecting) nearScreen.add(plot);
      else nearScreen.delete(plot);
      draw(plot);
    }
  },
  { rootMargin: "400px" },
);

function save(name, blob) {
  const link = document.createElement("a");
  link.href = URL.createObjectURL(blob);
  link.download = name;
  link.click();
  setTimeout(() => URL.revokeObjectURL(link.href), 60_000);
}

async function saveSvg(panel) {
  const { data, layout, heading } = figureOf(panel);
  const title = { text: heading, font: { size: 13 }, x: 0.02, y: 1, yanchor: "top", pad: { t: 18 } };
  const width = Math.max(640, parseInt(panel.querySelector(".plot").style.minWidth));
  const room = layout.xaxis.side === "top" ? 80 : 56;
  const url = await Plotly.toImage(
    { data, layout: { ...layout, title, margin: { t: room } } },
    { format: "svg", width, height: layout.height + room },
  );
  const svg = decodeURIComponent(url.slice(url.indexOf(",") + 1));
  const name = `${panel.closest("section").id} ${panel.querySelector("b").textContent}`;
  save(`${name.replace(/[^\p{L}\p{N}]+/gu, "-")}.svg`, new Blob([svg], { type: "image/svg+xml" }));
}

async function saveCsv(name) {
  const packed = Uint8Array.from(atob(report.csv[name]), (character) => character.charCodeAt(0));
  const text = new Blob([packed]).stream().pipeThrough(new DecompressionStream("gzip"));
  save(`${name}.csv`, new Blob([await new Response(text).blob()], { type: "text/csv" }));
}

document.addEventListener("change", refresh);
document.addEventListener("click", (event) => {
  const { target } = event;
  if (target.matches(".svg")) saveSvg(target.closest("figure"));
  if (target.matches("[data-csv]")) saveCsv(target.dataset.csv);
  if (target.matches(".more")) {
    target.closest(".group").dataset.limit = Infinity;
    refresh();
  }
  if (target.matches("nav a")) {
    event.preventDefault(); // in a notebook's frame, following the link would load the notebook
    document.querySelector(target.getAttribute("href")).scrollIntoView();
  }
});
new ResizeObserver(() => nearScreen.forEach(draw)).observe(document.body);
refresh();
all("figure").forEach((panel) => approaching.observe(panel));
