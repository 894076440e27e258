"use strict";
const FIRST_ROWS = 10, MORE_ROWS = 100;
const [TIME_COLUMN, STATUS_COLUMN] = [2, 3];
const order = new Intl.Collator("en", { numeric: true }).compare;
const TESTS = {
  "=": (difference) => difference === 0, "!=": (difference) => difference !== 0,
  "<": (difference) => difference < 0, "<=": (difference) => difference <= 0,
  ">": (difference) => difference > 0, ">=": (difference) => difference >= 0,
};

function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : order(String(a).toLowerCase(), String(b).toLowerCase());
}

// A term is a comparison on a column, such as registers<64, or else text to find anywhere in the row.
function matcher(term, columns) {
  const [, name, operator, text] = term.match(/^(\w+)(!=|<=|>=|=|<|>)(.*)$/) ?? [];
  const column = columns.findIndex((each) => each.toLowerCase() === name);
  if (column < 0) return (row) => row.some((cell) => cell !== null && String(cell).toLowerCase().includes(term));
  if (!text) return () => true;
  const value = Number.isNaN(Number(text)) ? text : Number(text);
  return (row) => row[column] !== null && TESTS[operator](compare(row[column], value));
}

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function setUpTrials(card) {
  const { columns, rows } = JSON.parse(card.querySelector("script").textContent);
  const [filter, more] = [card.querySelector("input"), card.querySelector(".caption button")];
  let [sortColumn, direction, limit] = [TIME_COLUMN, 1, FIRST_ROWS];

  const headers = columns.map((name, column) => {
    const onclick = () => {
      [sortColumn, direction] = [column, column === sortColumn ? -direction : 1];
      draw();
    };
    return element("th", {}, element("button", { type: "button", onclick }, name));
  });

  function cell(value, column) {
    if (column === TIME_COLUMN && value !== null) return value.toFixed(2);
    if (column !== STATUS_COLUMN || value === "ok" || value === "stopped") return String(value ?? "");
    return element("span", { className: "badge bad" }, value);
  }

  function draw() {
    const terms = filter.value.toLowerCase().replace(/\s*(!=|<=|>=|=|<|>)\s*/g, "$1").split(/[\s,]+/).filter(Boolean);
    const matchers = terms.map((term) => matcher(term, columns));
    const kept = rows.filter((row) => matchers.every((matches) => matches(row)));
    kept.sort(({ [sortColumn]: a }, { [sortColumn]: b }) => (a === null) - (b === null) || direction * compare(a, b));
    const shown = kept.slice(0, limit).map((row) =>
      element("tr", { title: row.at(-1) }, ...columns.map((_, column) => element("td", {}, cell(row[column], column)))));
    card.querySelector("tbody").replaceChildren(...shown);
    headers.forEach((header, column) =>
      header.setAttribute("aria-sort", column !== sortColumn ? "none" : direction > 0 ? "ascending" : "descending"));
    card.querySelector("[role=status]").textContent =
      `Showing ${shown.length} of ${kept.length}${terms.length ? ` that match, from ${rows.length}` : ""}.`;
    more.hidden = kept.length <= limit;
  }

  filter.oninput = draw;
  more.onclick = () => {
    limit += Math.max(MORE_ROWS, limit);
    draw();
  };
  card.querySelector("thead").append(element("tr", {}, ...headers));
  draw();
}

function setUpCopy(button) {
  const [label, source] = [button.textContent, document.getElementById(button.dataset.copy)];
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = label), 1500);
    } catch {
      source.hidden = false; // a page served over plain HTTP has no clipboard: select the text instead
      getSelection().selectAllChildren(source);
    }
  };
}

function openCase(hash) {
  const target = document.getElementById(hash.slice(1));
  if (target) target.open = true;
}

document.querySelectorAll(".trials").forEach(setUpTrials);
document.querySelectorAll("[data-copy]").forEach(setUpCopy);
document.querySelectorAll("a").forEach((link) => (link.onclick = () => openCase(link.hash)));
openCase(location.hash);
