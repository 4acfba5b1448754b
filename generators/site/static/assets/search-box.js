// The theme searches only after a key, and so misses what is pasted or dictated.
document.addEventListener("input", ({ target }) => {
  if (target.matches(".md-search__input")) target.dispatchEvent(new Event("keyup"));
});

// On a phone the theme pins the page while the search is open, and afterwards scrolls back to where
// it was. That would undo the jump to a result on the same page, so the page is freed first.
document.addEventListener("click", ({ target }) => {
  if (!target.closest(".md-search-result__link")) return;
  document.querySelector("#__search:checked")?.click();
  document.body.removeAttribute("data-md-scrolllock");
  document.body.style.top = "";
}, { capture: true });
