// The address holds the view: #verdict=reboot&check=xid&name=gpu[1-8] filter, and node, ticket or figure open a dialog.
const FILTERS = ["verdict", "check", "name"];
const DIALOGS = ["node", "ticket", "figure"];
const NO_DIALOG = Object.fromEntries(DIALOGS.map((key) => [key, ""]));

const encode = (value) => encodeURIComponent(value).replace(/%(2C|2F|3A|40|5B|5D)/g, decodeURIComponent);
// A plus sign may be part of a node's name, so it does not stand for a space.
const parse = (hash) => Object.fromEntries(new URLSearchParams(hash.slice(1).replaceAll("+", "%2B")));
const view = () => parse(location.hash);

function go(changes, { replace = false } = {}) {
  const pairs = Object.entries({ ...view(), ...changes }).filter(([, value]) => value);
  const hash = pairs.map(([key, value]) => `${encode(key)}=${encode(value)}`).join("&");
  if (hash !== location.hash.slice(1)) history[replace ? "replaceState" : "pushState"](null, "", `#${hash}`);
  show();
}
