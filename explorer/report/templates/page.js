// Sorts the overview, copies text, follows links and starts the other scripts.
function setUpSorting(table) {
  const headers = [...table.tHead.rows[0].cells];
  let [sorted, direction] = [headers[0], 1];
  markSorted(headers, sorted, direction);
  headers.forEach((header, column) => header.querySelector("button")?.addEventListener("click", () => {
    [sorted, direction] = [header, header === sorted ? -direction : 1];
    const key = (row) => {
      const text = row.cells[column]?.dataset.sort;
      return text === undefined ? null : Number.isNaN(Number(text)) ? text : Number(text);
    };
    const rows = [...table.tBodies[0].rows];
    table.tBodies[0].append(...rows.sort((a, b) => (key(a) === null) - (key(b) === null) || direction * compare(key(a), key(b))));
    markSorted(headers, sorted, direction);
  }));
}

function setUpCopy(button) {
  const [label, source] = [button.textContent, document.getElementById(button.dataset.copy)];
  button.onclick = async () => {
    try {
      await navigator.clipboard.writeText(source.textContent);
      button.textContent = "Copied";
      setTimeout(() => (button.textContent = label), 1500);
    } catch {
      source.hidden = false; // A page served over plain HTTP has no clipboard, so the text is selected instead.
      getSelection().selectAllChildren(source);
    }
  };
}

function openTarget() {
  const target = document.getElementById(location.hash.slice(1));
  if (!target?.matches("details.case")) return;
  target.open = true;
  target.scrollIntoView();
}

// A link to the present address fires no hashchange, and its case may have been closed since.
function goTo(hash) {
  location.hash = hash;
  openTarget();
}

document.querySelectorAll(".trials").forEach((card) => trialTables.set(card.closest(".case").id, setUpTrials(card)));
document.querySelectorAll(".plot").forEach(setUpPlot);
document.querySelectorAll(".summary").forEach(setUpSorting);
document.querySelectorAll("[data-copy]").forEach(setUpCopy);
document.querySelectorAll("a").forEach((link) => (link.onclick = () => goTo(link.hash)));
addEventListener("hashchange", openTarget);
openTarget();
