"use strict";
// Everything is in the HTML. This only filters it, so a page still reads with scripts turned off.

const ROWS_AT_FIRST = 60;
const root = document.body.dataset.root;
const byId = (id) => document.getElementById(id);

function setUpMatrix() {
  const [search, state, device, showAll] = ["search", "state", "device", "show-all"].map(byId);
  const rows = [...document.querySelectorAll("#matrix tbody tr")].map((row) => ({
    row,
    text: row.cells[0].textContent.toLowerCase(),
    words: (row.dataset.words || "").toLowerCase(),
  }));
  const isTag = (term) => /^(suite|group|dtype):/.test(term);

  function apply(limit = ROWS_AT_FIRST) {
    const terms = search.value.toLowerCase().split(/\s+/).filter(Boolean);
    const states = state.value.split(",").filter(Boolean);
    const isWanted = (cell) => (states.length ? states.some((name) => cell.classList.contains(name)) : cell.className);
    let matches = 0;
    for (const { row, text, words } of rows) {
      const hasTerm = (term) => (isTag(term) ? ` ${words} `.includes(` ${term} `) : `${text} ${words}`.includes(term));
      const cells = device.value ? [row.cells[Number(device.value)]] : [...row.cells].slice(1);
      row.hidden = !(terms.every(hasTerm) && cells.some(isWanted) && ++matches <= limit);
    }
    byId("matches").value = `${matches} of ${rows.length} cases`;
    showAll.hidden = matches <= limit;
    showAll.textContent = `Show all ${matches}`;
  }

  byId("filters").hidden = false;
  byId("filters").addEventListener("input", () => apply());
  byId("filters").addEventListener("submit", (event) => event.preventDefault());
  showAll.addEventListener("click", () => apply(Infinity));
  for (const table of document.querySelectorAll(".heat")) {
    table.addEventListener("click", ({ target }) => {
      if (!target.matches("td[class]")) return;
      const [group, dtype] = [target.parentNode.cells[0], table.rows[0].cells[target.cellIndex]];
      search.value = `suite:${table.dataset.suite} group:${group.textContent} dtype:${dtype.textContent}`;
      state.value = "";
      device.value = [...device.options].find((option) => option.text === table.dataset.device).value;
      apply();
      byId("matrix").scrollIntoView();
    });
  }
  apply();
}

const shellQuote = (text) => (/^[\w@%+=:,./-]+$/.test(text) ? text : `'${text.replaceAll("'", "'\\''")}'`);

function setUpCommand(box) {
  const [code, button] = box.children;
  if (code.dataset.path && location.protocol === "file:") {
    const folder = decodeURIComponent(new URL(root || ".", location.href).pathname);
    code.textContent = code.dataset.before + shellQuote(folder + code.dataset.path);
  }
  button.hidden = false;
  button.addEventListener("click", async () => {
    getSelection().selectAllChildren(code);
    try {
      await navigator.clipboard.writeText(code.textContent);
      button.textContent = "Copied";
    } catch {
      button.textContent = document.execCommand("copy") ? "Copied" : "Selected";
    }
  });
}

function setUpPlot(svg, runNames) {
  const output = svg.closest("figure").querySelector("output");
  const runs = svg.dataset.runs.split(",").map(Number);
  const labels = svg.dataset.labels.split("|");

  function nearest(event) {
    const x = new DOMPoint(event.clientX, event.clientY).matrixTransform(svg.getScreenCTM().inverse()).x;
    const run = runs[0] + (x / 1000) * (runs.at(-1) - runs[0]);
    return runs.reduce((best, each, at) => (Math.abs(each - run) < Math.abs(runs[best] - run) ? at : best), 0);
  }

  svg.addEventListener("mousemove", (event) => {
    const at = nearest(event);
    output.value = `${labels[at]} in ${runNames[runs[at]]}`;
  });
  svg.addEventListener("mouseleave", () => (output.value = labels.at(-1)));
  svg.addEventListener("click", (event) => {
    location.href = `${root}report-pages/runs/${encodeURIComponent(runNames[runs[nearest(event)]])}.html`;
  });
}

if (byId("matrix")) setUpMatrix();
document.querySelectorAll(".command").forEach(setUpCommand);
if (byId("run-names")) {
  const runNames = JSON.parse(byId("run-names").textContent);
  document.querySelectorAll(".plot svg").forEach((svg) => setUpPlot(svg, runNames));
}
