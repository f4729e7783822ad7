import { h } from "./dom.js";
import { sentence } from "./format.js";
import { notice } from "./parts.js";

export function signInForm(problem, signIn) {
  function onsubmit(event) {
    event.preventDefault();
    signIn(event.target.elements.token.value.trim().replace(/^Bearer\s+/i, ""));
  }
  return h(
    "main.sign-in",
    h(
      "form.card",
      { onsubmit },
      h("img", { src: "static/logo.svg", alt: "", width: 44, height: 44 }),
      h("h1", "Sign in to Roadstead"),
      h("p.muted", "One batch queue over many clusters."),
      h("label", { for: "token" }, "Token"),
      h("input", { id: "token", type: "password", required: true, autocomplete: "off" }),
      problem && h("div", { role: "alert" }, notice("bad", sentence(problem))),
      h("button.button.primary", "Sign in"),
      h(
        "p.muted.small",
        "Use a Roadstead token, or a bearer token from your OIDC provider. After ",
        h("code", "roadstead up"),
        ", the admin's is in ",
        h("code", "context.yaml"),
        ". It is kept in this tab only.",
      ),
    ),
  );
}
