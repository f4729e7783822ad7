// Not a module, so that it runs before the first paint.
if (localStorage.getItem("roadstead-theme")) {
  document.documentElement.dataset.theme = localStorage.getItem("roadstead-theme");
}
