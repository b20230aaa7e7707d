// A figure opens at its full size when it is tapped.
addEventListener("DOMContentLoaded", () => {
  for (const image of document.querySelectorAll("article figure img")) {
    const link = Object.assign(document.createElement("a"), { href: image.src, title: "Enlarge" });
    image.replaceWith(link);
    link.append(image);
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
