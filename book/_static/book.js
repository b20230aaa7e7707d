// A slider takes the place of the still picture that follows it, except on paper.
addEventListener("DOMContentLoaded", () => {
  const figures = [...document.querySelectorAll("article figure")];
  for (const slider of window.Plotly ? document.querySelectorAll(".slider") : []) {
    const figure = figures.find((f) => slider.compareDocumentPosition(f) & Node.DOCUMENT_POSITION_FOLLOWING);
    figure.prepend(slider);
    const config = { displayModeBar: false, responsive: true };
    Plotly.newPlot(slider, { ...JSON.parse(slider.dataset.figure), config });
  }
});

// A verdict leads to the rules by which it was reached.
addEventListener("DOMContentLoaded", () => {
  const rules = document.querySelector('article a[href$="how-a-claim-is-decided"]');
  for (const verdict of rules ? document.querySelectorAll(".claim strong") : []) {
    const link = Object.assign(document.createElement("a"), { href: rules.href, title: "How a claim is decided" });
    link.append(...verdict.childNodes);
    verdict.append(link);
  }
});
