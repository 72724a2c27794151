"use strict";
const runs = JSON.parse(document.getElementById("runs").textContent);
const root = document.documentElement;
const dialog = document.getElementById("run");
root.classList.add("scripted");

// All that a run holds goes in as text, never as markup.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  node.className = className;
  node.append(...children);
  return node;
}

function stepItem(step) {
  const body = element("div", "");
  const verdict = step.failed ? "bad" : step.role === "check" ? "good" : "";
  body.append(element("p", step.role === "tool" ? "" : verdict, step.text ?? ""));
  if (step.result) body.append(element("pre", step.failed ? "bad" : "quiet", step.result));
  for (const drift of step.drifts ?? []) {
    const tone = { critical: "bad", warning: "warning" }[drift.severity] ?? "quiet";
    const text = `${drift.kind} (${drift.severity}) ${drift.detail ?? ""}`;
    body.append(element("p", `drift ${tone}`, text));
  }
  return element("li", step.role, element("b", "", step.role), body);
}

function showRun(id) {
  const run = runs[id];
  const sides = Object.keys(runs)
    .filter((other) => runs[other].entry === run.entry)
    .sort((a, b) => runs[a].of.localeCompare(runs[b].of, "en", { numeric: true }))
    .map((other) => {
      const label = `${runs[other].of} · ${other} · loss ${runs[other].loss.toFixed(2)}`;
      const button = element("button", "", label);
      button.dataset.run = other;
      button.ariaPressed = String(other === id);
      return button;
    });
  document.getElementById("run-title").textContent = run.entry;
  document.getElementById("run-expects").textContent = run.expects ? `Expects ${run.expects}` : "";
  document.getElementById("run-sides").replaceChildren(...sides);
  document.getElementById("run-steps").replaceChildren(...run.steps.map(stepItem));
  const held = run.brief ? "The page has this run only in brief. " : "";
  document.getElementById("run-rest").textContent = `${held}In a terminal: zicato show ${id}`;
  if (!dialog.open) dialog.showModal();
  sides.find((button) => button.dataset.run === id).focus();
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  root.dataset.theme = (root.dataset.theme ?? system) === "dark" ? "light" : "dark";
}

function unfold(button) {
  const whole = button.closest(".card").classList.toggle("whole");
  button.dataset.label ??= button.textContent;
  button.textContent = whole ? "Show fewer" : button.dataset.label;
  button.ariaExpanded = String(whole);
}

function openEdit(button) {
  const folded = button.previousElementSibling.classList.toggle("long");
  button.textContent = folded ? "Show the whole edit" : "Show less";
  button.ariaExpanded = String(!folded);
}

// The shorter of the two ways to say it. Edits that the page leaves out count as ticked, and an
// unproven candidate comes with the champion's edits, so those can only be said with --without.
function showChoice(card) {
  const chosen = card.querySelector(".chosen");
  const { argument, unlisted } = chosen.dataset;
  const ids = (selector) => [...card.querySelectorAll(selector)].map((box) => box.value);
  const ticked = ids("input:checked");
  const left = ids("input:not(:checked)");
  const words = ["zicato apply", argument];
  if (ticked.length < left.length && unlisted === "0" && !card.closest("#unproven")) {
    words.push("--only", ticked.join(","));
  } else if (left.length) {
    words.push("--without", left.join(","));
  }
  const apply = element("code", "", words.filter(Boolean).join(" "));
  const reject = element("code", "", `zicato reject ${left.join(",")} --why "…"`);
  const parts = [ticked.length ? apply : "none is ticked"];
  if (left.length) parts.push(element("br", ""), "To bar the others for good: ", reject);
  chosen.querySelector("output").replaceChildren(...parts);
}

// A browser may restore the boxes when the page is loaded again.
addEventListener("pageshow", () => {
  for (const chosen of document.querySelectorAll(".chosen")) showChoice(chosen.closest(".card"));
});
document.addEventListener("change", ({ target }) => showChoice(target.closest(".card")));
document.addEventListener("click", ({ target }) => {
  if (target.dataset.run) showRun(target.dataset.run);
  else if (target.id === "theme") switchTheme();
  else if (target.matches(".more")) unfold(target);
  else if (target.matches(".opener")) openEdit(target);
});

// A heat map is one stop for Tab, however many cells it has.
for (const map of document.querySelectorAll(".heat")) {
  const cells = [...map.querySelectorAll("button")];
  cells.forEach((cell, index) => (cell.tabIndex = index ? -1 : 0));
  map.addEventListener("keydown", (event) => {
    const from = event.target;
    const vertical = event.key === "ArrowUp" || event.key === "ArrowDown";
    const inColumn = (cell) => cell.parentNode.cellIndex === from.parentNode.cellIndex;
    const line = vertical ? cells.filter(inColumn) : cells;
    const step = { ArrowLeft: -1, ArrowUp: -1, ArrowRight: 1, ArrowDown: 1 }[event.key];
    const to = line[line.indexOf(from) + step];
    if (!to) return;
    event.preventDefault();
    from.tabIndex = -1;
    to.tabIndex = 0;
    to.focus();
  });
}
