// The only script that is served without the token. It finds the token, and loads the rest with it.
// A cookie would be simpler, but a browser sends cookies to every other port of the same host.

const TOKEN_KEY = "tine.token";
const STYLES = ["app.css", "console.css", "drawings.css"];
const IMPORT = /(?<=from ")\.\/([\w-]+\.js)(?=";)/g;

const form = /** @type {HTMLFormElement} */ (document.querySelector("form"));
const field = /** @type {HTMLInputElement} */ (form.querySelector("input"));
const problem = /** @type {HTMLOutputElement} */ (form.querySelector("output"));

/** @param {string} name @param {string} token */
async function fetchAsset(name, token) {
  const response = await fetch(`ui/${name}`, { headers: { Authorization: `Bearer ${token}` } });
  if (response.ok) return response.text();
  if (response.status !== 401 && response.status !== 403) throw new Error(`The server answered ${response.status}.`);
  sessionStorage.removeItem(TOKEN_KEY);
  throw new Error("The server does not accept that token.");
}

/**
 * `import` can send no header, so each module is fetched, and its imports are pointed at blobs.
 * @param {string} name @param {string} token @param {Map<string, Promise<string>>} linked
 * @returns {Promise<string>} the module's URL
 */
function link(name, token, linked) {
  const fetchAndLink = async () => {
    const source = await fetchAsset(name, token);
    const urls = await Promise.all([...source.matchAll(IMPORT)].map(([, other]) => link(other, token, linked)));
    const text = `${source.replace(IMPORT, () => String(urls.shift()))}\n//# sourceURL=${name}`;
    return URL.createObjectURL(new Blob([text], { type: "text/javascript" }));
  };
  const url = linked.get(name) ?? fetchAndLink();
  linked.set(name, url);
  return url;
}

function signOut() {
  sessionStorage.removeItem(TOKEN_KEY);
  location.reload();
}

/** @param {string | null} token */
async function signIn(token) {
  try {
    if (token) {
      const styles = await Promise.all(
        STYLES.map(async (name) => new CSSStyleSheet().replace(await fetchAsset(name, token))),
      );
      /** @type {typeof import("./app.js")} */
      const app = await import(await link("app.js", token, new Map()));
      sessionStorage.setItem(TOKEN_KEY, token);
      if (!form.isConnected) return;
      document.adoptedStyleSheets = styles;
      form.remove();
      return app.start({ token, signOut });
    }
  } catch (error) {
    problem.textContent = error instanceof Error ? error.message : String(error);
  }
  form.hidden = false;
  field.select();
  field.focus();
}

/** Takes the token out of the address bar. */
function takeTokenFromUrl() {
  const token = location.hash.match(/^#token=(.+)/)?.[1];
  if (!token) return null;
  history.replaceState(null, "", location.pathname);
  try {
    return decodeURIComponent(token);
  } catch {
    return token;
  }
}

form.onsubmit = (event) => {
  event.preventDefault();
  void signIn(field.value.trim());
};
// Following a link to a page that is open already loads nothing.
addEventListener("hashchange", () => {
  const token = takeTokenFromUrl();
  if (token) void signIn(token);
});
await signIn(takeTokenFromUrl() ?? sessionStorage.getItem(TOKEN_KEY));
