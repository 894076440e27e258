// Draws a case's table of trials, with its filter and a button for each status.
const FIRST_ROWS = 10, MORE_ROWS = 100;
const [TRIAL, VARIANT, TIME, STATUS, RUNOFF, FIRST_PARAMETER] = [0, 1, 2, 3, 4, 5];
const STATUSES = {
  ok: "gave the right result and was timed in full",
  stopped: "gave the right result, and was so much slower than the best that its timing stopped early",
  wrong: "gave a result that differs from the reference",
  compile_error: "did not compile",
  launch_error: "could not be launched",
  crashed: "crashed the worker",
  timeout: "ran past the time limit",
  not_emulated: "uses code that the emulator cannot run, so it neither passed nor failed",
};

function element(tag, properties, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function duration(us) {
  return us >= 1e6 ? `${(us / 1e6).toFixed(3)} s` : us >= 1e3 ? `${(us / 1e3).toFixed(3)} ms` : `${us.toFixed(us < 100 ? 2 : 1)} µs`;
}

// Values are spelt as in Python, and as --param takes them.
function spelt(value) {
  return value === true ? "True" : value === false ? "False" : String(value ?? "");
}

function markSorted(headers, sorted, direction) {
  for (const header of headers) header.ariaSort = header !== sorted ? "none" : direction > 0 ? "ascending" : "descending";
}

function setUpTrials(card) {
  const table = JSON.parse(card.querySelector("script").textContent);
  const { columns, parameters, rows, badges } = table;
  const [filter, more, body] = ["input", ".more", "tbody"].map((selector) => card.querySelector(selector));
  const winner = rows.find((row) => badges[row[TRIAL]]?.includes("winner"));
  const shownColumns = [...columns.keys()].slice(0, -1).filter((column) => rows.some((row) => spelt(row[column])));
  let [sortColumn, direction, limit, status, picked] = [TIME, 1, FIRST_ROWS, "all", null];

  const headers = shownColumns.map((column) => {
    const onclick = () => {
      [sortColumn, direction] = [column, column === sortColumn ? -direction : 1];
      draw();
    };
    const words = columns[column].split(/(?<=_)/).flatMap((word) => [word, element("wbr", {})]);
    return element("th", {}, element("button", { type: "button", onclick }, ...words));
  });

  const hasStatus = (name) => (row) => name === "all" || (name === "failed" ? isFailure(row[STATUS]) : row[STATUS] === name);
  const statuses = ["all", "ok", "stopped", "failed", ...Object.keys(STATUSES).slice(2)].filter((name) => rows.some(hasStatus(name)));
  const buttons = statuses.map((name) => {
    const onclick = () => {
      status = name === status ? "all" : name;
      draw();
    };
    const label = name === "failed" ? "all failures" : name.replace("_", " ");
    return element("button", { type: "button", onclick }, `${label} `, element("b", {}, rows.filter(hasStatus(name)).length));
  });

  function cell(row, column) {
    const [value, name] = [row[column], columns[column]];
    if (column === STATUS) {
      const labels = (badges[row[TRIAL]] ?? []).map((label) => element("span", { className: `badge ${label}` }, label));
      return element("td", {}, ...(labels.length && value === "ok" ? [] : [element("span", { className: isFailure(value) ? "badge bad" : "" }, value)]), ...labels);
    }
    if (value !== null && (column === TIME || column === RUNOFF)) return element("td", {}, value.toFixed(2));
    if (value !== null && name === "occupancy") return element("td", {}, `${Number((100 * value).toFixed(1))}%`);
    return element("td", {}, spelt(value));
  }

  function draw() {
    const { tests, hints } = readFilter(filter.value, table);
    const kept = rows.filter((row) => [hasStatus(status), ...tests].every((test) => test(row)));
    kept.sort(({ [sortColumn]: a }, { [sortColumn]: b }) => (a === null) - (b === null) || direction * compare(a, b));
    // The winner and a trial that was clicked stay in view, however far down they sort.
    const places = [...kept.keys()].filter((place) => place < limit || kept[place] === winner || kept[place] === picked);
    body.replaceChildren(...places.flatMap((place, index) => {
      const row = kept[place];
      const line = element("tr", { tabIndex: -1 }, ...shownColumns.map((column) => cell(row, column)));
      line.classList.toggle("winner", row === winner);
      line.classList.toggle("picked", row === picked);
      line.classList.toggle("after-gap", place > (places[index - 1] ?? -1) + 1);
      const message = row.at(-1) && element("td", { colSpan: shownColumns.length }, element("span", {}, row.at(-1)));
      return message ? [line, element("tr", { className: "message" }, message)] : line;
    }));
    markSorted(headers, headers[shownColumns.indexOf(sortColumn)], direction);
    buttons.forEach((button, index) => (button.ariaPressed = statuses[index] === status));
    const explained = Object.hasOwn(STATUSES, status) ? status : status === "all" && statuses.includes("stopped") ? "stopped" : "";
    card.querySelector(".meaning").textContent = explained && `A trial marked ${explained} ${STATUSES[explained]}.`;
    card.querySelector(".hint").textContent = hints.length ? `${hints.join(" ")} The filter leaves that out.` : "";
    card.querySelector("[role=status]").textContent =
      `Showing ${places.length} of ${kept.length}${kept.length < rows.length ? ` that match, from ${rows.length}` : ""}.`;
    more.hidden = kept.length === places.length;
  }

  filter.oninput = draw;
  more.onclick = () => {
    limit += Math.max(MORE_ROWS, limit);
    draw();
  };
  const faster = winner ? rows.filter((row) => row[TIME] !== null && row[TIME] < winner[TIME]).length : 0;
  if (faster) {
    card.querySelector(".why").textContent = `${faster} ${faster > 1 ? "trials have" : "trial has"} a lower time_us than the winner. ` +
      (card.dataset.objective === "energy" ? "This sweep minimised energy, which the run-off measured for the leaders." :
        "That is one quick timing, and the least of many is partly luck. The run-off timed the leaders again in turn, and its finalists' runoff_us decided.");
  }
  card.querySelector(".statuses").append(...buttons);
  card.querySelector("thead").append(element("tr", {}, ...headers));
  draw();

  return {
    describe(number) {
      const row = rows[number - 1];
      const values = parameters.flatMap((name, index) => (row[FIRST_PARAMETER + index] === null ? [] : `${name}=${spelt(row[FIRST_PARAMETER + index])}`));
      const time = duration(row[TIME]) + (row[RUNOFF] === null ? "" : ` (${duration(row[RUNOFF])} in the run-off)`);
      return [time, `${row[VARIANT]}(${values.join(", ")})`, [`trial ${number}`, row[STATUS], ...(badges[number] ?? [])].join(" · ")];
    },
    reveal(number) {
      picked = rows[number - 1];
      draw();
      if (!body.querySelector(".picked")) {
        [filter.value, status] = ["", "all"];
        draw();
      }
      card.closest(".case").open = true;
      body.querySelector(".picked").focus({ preventScroll: true });
      body.querySelector(".picked td").scrollIntoView({ block: "center" });
    },
  };
}
