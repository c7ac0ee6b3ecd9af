"use strict";

const form = document.getElementById("filters");
const all = (selector, root = document) => [...root.querySelectorAll(selector)];

/** Draw only the given rows' arrows, and the objects that they join. */
function draw(graph, rows) {
  const numbers = rows.map((row) => row.dataset.number);
  const objects = rows.flatMap((row) => row.dataset.ends.split(" "));
  for (const part of all("svg g", graph)) {
    const shown = numbers.includes(part.dataset.number) || objects.includes(part.dataset.object);
    part.classList.toggle("undrawn", !shown);
  }
}

const listed = (graph) => all("li:not([hidden])", graph);

/** A relation must meet both the predicate and the outcome, and a graph must have one that does. */
function filter() {
  const { predicate, outcome, run, count } = form.elements;
  const meets = (select, value) => !select.value || select.value.split(" ").includes(value);
  for (const graph of all(".graph")) {
    for (const row of all("li", graph)) {
      row.hidden = !meets(predicate, row.dataset.predicate) || !meets(outcome, row.dataset.outcome);
    }
    graph.hidden = !meets(run, graph.dataset.run) || !listed(graph).length;
    draw(graph, listed(graph));
  }
  for (const photo of all(".photo")) {
    photo.hidden = !all(".graph:not([hidden])", photo).length;
  }
  const [shown, total] = [all(".photo:not([hidden])").length, all(".photo").length];
  count.value = shown ? `${shown} of ${total} photos` : "No photo matches these filters";
}

if (form) {
  form.addEventListener("change", () => {
    filter();
    // The filters stick to the top of the window, while what matches may have moved above it.
    const section = document.getElementById("gallery");
    if (section.getBoundingClientRect().top < 0) section.scrollIntoView();
  });
  for (const row of all(".graph li")) {
    const graph = row.closest(".graph");
    row.addEventListener("pointerenter", () => draw(graph, [row]));
    row.addEventListener("pointerleave", () => draw(graph, listed(graph)));
  }
  for (const link of all("a[data-predicate]")) {
    link.addEventListener("click", () => {
      for (const [name, value] of Object.entries(link.dataset)) form.elements[name].value = value;
      filter();
    });
  }
  filter();
}
