// Turns the text of a filter into tests on rows. A term that it cannot read gives a hint and is left out.
const order = new Intl.Collator("en", { numeric: true }).compare;
const OPERATORS = { "=": (d) => d === 0, "<": (d) => d < 0, "<=": (d) => d <= 0, ">": (d) => d > 0, ">=": (d) => d >= 0 };
const MICROSECONDS = { ns: 1e-3, us: 1, "µs": 1, "μs": 1, ms: 1e3, s: 1e6 };
const BYTES = { b: 1, kb: 1e3, kib: 1024, mb: 1e6, mib: 1024 ** 2 };
const NUMBER = /^([-+]?(?:\d+\.?\d*|\.\d+)(?:e[-+]?\d+)?)(.*)$/;

class Hint extends Error {}

function compare(a, b) {
  return typeof a === "number" && typeof b === "number" ? a - b : order(String(a).toLowerCase(), String(b).toLowerCase());
}

function isFailure(status) {
  return !["ok", "stopped", "not_emulated"].includes(status);
}

// A column's name says which units its values may have, and which of them it is stored in.
function unitsOf(name) {
  if (name.endsWith("_us")) return [MICROSECONDS, 1];
  if (name.endsWith("_ms")) return [MICROSECONDS, 1e3];
  return [name.endsWith("bytes") ? BYTES : name === "occupancy" ? { "%": 0.01 } : {}, 1];
}

function editDistance(a, b) {
  let above = [...Array(b.length + 1).keys()];
  for (let i = 0; i < a.length; i++) {
    const line = [i + 1];
    for (let j = 0; j < b.length; j++) line.push(Math.min(line[j] + 1, above[j + 1] + 1, above[j] + (a[i] !== b[j])));
    above = line;
  }
  return above[b.length];
}

function closest(word, candidates) {
  const distance = (each) => (each.toLowerCase().includes(word) ? 1 : editDistance(word, each.toLowerCase()));
  return candidates.filter((each) => distance(each) <= Math.max(2, word.length / 3)).sort((a, b) => distance(a) - distance(b))[0];
}

function readValue(text, name, operator, cells) {
  const values = [...new Set(cells)].filter((value) => value !== null).sort(compare);
  const known = name === "status" ? ["failed", ...Object.keys(STATUSES)] : values;
  if (operator.at(-1) === "=" && known.some((value) => String(value).toLowerCase() === text && typeof value !== "number")) return text;
  const [, digits, unit] = text.match(NUMBER) ?? [];
  const isNumeric = !values.length || values.some((value) => typeof value === "number");
  if (!isNumeric && /[<>]/.test(operator)) throw new Hint(`${name} is not a number, so use = or !=.`);
  if (!isNumeric) throw new Hint(`No trial has ${name}=${text}. Its values are ${values.slice(0, 12).join(", ")}.`);
  if (!digits) throw new Hint(`${name} needs a number, not “${text}”.`);
  const [units, own] = unitsOf(name);
  if (unit && !Object.hasOwn(units, unit)) throw new Hint(`${name} takes ${Object.keys(units).filter((each) => each !== "μs").join(", ") || "no unit"}, not “${unit}”.`);
  if (name === "occupancy" && !unit && digits > 1) throw new Hint(`Write ${digits}% or ${digits / 100} for occupancy.`);
  return Number((digits * (unit ? units[unit] / own : 1)).toPrecision(15));
}

function comparisonTest(term, { columns, rows }) {
  const [, given, operator, text] = term.match(/^([^!<>=]+)(!=|<=|>=|==|=|<|>)([^!<>=]*)$/) ?? [];
  if (!given) throw new Hint(`Cannot read “${term}”. Write a column, then one of = != < <= > >=, then a value.`);
  const names = columns.map((name) => name.toLowerCase());
  const column = [given, `${given}_us`, `${given}_ms`, `${given}_bytes`].map((name) => names.indexOf(name)).find((at) => at >= 0);
  if (column === undefined) {
    const guess = closest(given, columns);
    throw new Hint(`There is no column “${given}”. ${guess ? `Did you mean ${guess}?` : `The columns are ${columns.join(", ")}.`}`);
  }
  const [name, texts] = [names[column], text.split(",").filter(Boolean)];
  if (!texts.length) throw new Hint(`${term} needs a value.`);
  if (texts.length > 1 && /[<>]/.test(operator)) throw new Hint(`A list such as ${text} works only with = and !=.`);
  const values = texts.map((each) => readValue(each, name, operator, rows.map((row) => row[column])));
  const holds = (cell, value) => (name === "status" && value === "failed" ? isFailure(cell) : (OPERATORS[operator] ?? OPERATORS["="])(compare(cell, value)));
  return (row) => row[column] !== null && values.some((value) => holds(row[column], value)) !== (operator === "!=");
}

function wordTest(word, { columns, rows, badges }) {
  if (/^fail(ed|ures?)?$/.test(word)) return (row) => isFailure(row[STATUS]);
  if (Object.hasOwn(STATUSES, word)) return (row) => row[STATUS] === word;
  if (["winner", "tie", "default"].includes(word)) return (row) => badges[row[TRIAL]]?.includes(word);
  const test = (row) => row.some((cell) => cell !== null && String(cell).toLowerCase().includes(word));
  if (rows.some(test)) return test;
  const guess = closest(word, columns);
  throw new Hint(`No trial holds “${word}”.${guess ? ` To filter on ${guess}, write ${guess}=VALUE.` : ""}`);
}

function readFilter(text, table) {
  const terms = text.toLowerCase()
    .replace(/\s*([!<>=]+)\s*/g, "$1")
    .replace(/(\d)\s+(%|[nuµμm]?s|[km]?i?b)(?=$|[\s,])/g, "$1$2")
    .replace(/\s*,\s*(?=[^\s,]*[!<>=])/g, " ") // A comma before another comparison parts terms, and any other makes a list.
    .replace(/\s*,\s*/g, ",")
    .split(/\s+/)
    .flatMap((term) => (/[!<>=]/.test(term) ? term : term.split(",")));
  const [tests, hints] = [[], []];
  for (const term of terms.filter(Boolean)) {
    try {
      tests.push(/[!<>=]/.test(term) ? comparisonTest(term, table) : wordTest(term, table));
    } catch (error) {
      if (!(error instanceof Hint)) throw error;
      hints.push(error.message);
    }
  }
  return { tests, hints };
}
