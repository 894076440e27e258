// Names the point under the pointer, the finger or the keyboard, and goes to its trial or case on a click.
const POINT = "[data-trial], [data-tip]";
const REACH = 24; // A dot is a small target, so the nearest one within this many pixels counts.
const tooltip = document.getElementById("tooltip");
const trialTables = new Map();
let activePoint = null;

function centre(point) {
  const box = point.getBoundingClientRect();
  return { x: box.x + box.width / 2, y: box.y + box.height / 2, box };
}

function tableOf(point) {
  return trialTables.get(point.closest("[data-case]").dataset.case);
}

function showPoint(point, action) {
  activePoint?.classList.remove("active");
  activePoint = point;
  tooltip.hidden = !point;
  if (!point) return;
  point.classList.add("active");
  const { tip, trial } = point.dataset;
  const [time, config, rest] = tip ? JSON.parse(tip) : tableOf(point).describe(trial);
  const prompt = `${action} to go to its ${tip ? "case" : "row"}`;
  tooltip.replaceChildren(element("b", {}, time), element("code", {}, config), element("small", {}, rest), element("small", {}, prompt));
  const { x, box } = centre(point);
  const [width, height] = [tooltip.offsetWidth, tooltip.offsetHeight];
  tooltip.style.left = `${scrollX + Math.max(4, Math.min(x - width / 2, document.documentElement.clientWidth - width - 4))}px`;
  tooltip.style.top = `${scrollY + (box.top > height + 16 ? box.top - height - 12 : box.bottom + 12)}px`;
}

function followPoint() {
  const point = activePoint;
  showPoint(null);
  if (point.dataset.tip) goTo(`#${point.dataset.case}`);
  else tableOf(point).reveal(point.dataset.trial);
}

function pointAt(plot, event) {
  if (!(plot instanceof SVGElement)) return event.target.closest(POINT);
  let [nearest, least] = [null, REACH];
  for (const point of plot.querySelectorAll(POINT)) {
    const { x, y } = centre(point);
    const distance = Math.hypot(x - event.clientX, y - event.clientY);
    if (distance <= least) [nearest, least] = [point, distance];
  }
  return nearest;
}

function setUpPlot(plot) {
  const points = () => {
    const all = [...plot.querySelectorAll(POINT)];
    if (!(plot instanceof SVGElement)) return all;
    // The winner has both a dot and a ring, and the ring stands for it.
    const distinct = [...new Map(all.map((point) => [point.dataset.trial ?? point, point])).values()];
    return distinct.map((point) => [point, centre(point)]).sort(([, a], [, b]) => a.x - b.x || a.y - b.y).map(([point]) => point);
  };
  const showForKeys = (point) => showPoint(point, "Arrow keys move; press Enter");
  plot.tabIndex = 0;
  plot.onpointermove = (event) => event.pointerType === "mouse" && showPoint(pointAt(plot, event), "Click");
  plot.onpointerleave = (event) => event.pointerType === "mouse" && showPoint(null);
  // A finger cannot hover, so its first tap names the point and its second follows it.
  plot.onclick = (event) => {
    const point = pointAt(plot, event);
    if (point && point === activePoint) followPoint();
    else showPoint(point, "Tap here");
  };
  plot.onfocus = () => plot.matches(":focus-visible") && showForKeys(plot.querySelector(`:is(circle, .best):is(${POINT})`) ?? points()[0]);
  plot.onkeydown = (event) => {
    const step = { ArrowRight: 1, ArrowDown: 1, ArrowLeft: -1, ArrowUp: -1 }[event.key];
    if (step) {
      const all = points();
      showForKeys(all.at((all.indexOf(activePoint) + step) % all.length));
      event.preventDefault();
    } else if (event.key === "Enter" && event.target === plot && activePoint) followPoint();
    else if (event.key === "Escape" || event.key === "Tab") showPoint(null);
  };
}

tooltip.onclick = followPoint;
document.addEventListener("click", (event) => event.target.closest(".plot, #tooltip") || showPoint(null));
