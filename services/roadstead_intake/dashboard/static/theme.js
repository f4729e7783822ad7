// The theme follows the system until it is toggled, and again once it is toggled back.

const KEY = "roadstead-theme";
const system = () => (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");

export const otherTheme = () =>
  (document.documentElement.dataset.theme ?? system()) === "dark" ? "light" : "dark";

export function toggleTheme() {
  const theme = otherTheme();
  if (theme === system()) {
    delete document.documentElement.dataset.theme;
    localStorage.removeItem(KEY);
  } else {
    document.documentElement.dataset.theme = theme;
    localStorage.setItem(KEY, theme);
  }
}
