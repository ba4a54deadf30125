// Calls the gateway, with the token that this tab was given.

export const session = {
  onRefused() {}, // is told when the gateway does not know the token
  get token() {
    return sessionStorage.getItem("token") ?? "";
  },
  set token(value) {
    sessionStorage.setItem("token", value);
  },
};

// Gives the answer as text, since parsing would round its long numbers.
export async function callForText(path, body, seconds = 120) {
  const token = session.token;
  const headers = { "Content-Type": "application/json" };
  if (token) headers.Authorization = `Bearer ${token}`;
  const options = { method: body === undefined ? "GET" : "POST", headers, body, signal: AbortSignal.timeout(seconds * 1000) };
  let response, text;
  try {
    response = await fetch(path, options);
    text = await response.text();
  } catch {
    throw new Error("The gateway does not answer.");
  }
  if (response.ok) return text;
  const isOurs = response.headers.get("Content-Type") === "application/json";
  const message = isOurs ? JSON.parse(text).error.message : `the answer had the status ${response.status}, perhaps from a proxy`;
  if (response.status === 401 && token === session.token) session.onRefused("That token is not known.");
  throw Object.assign(new Error(message), { status: response.status });
}

export const call = async (path, body, seconds) => JSON.parse(await callForText(path, body && JSON.stringify(body), seconds));
export const about = (name, rest) => `api/models/${encodeURIComponent(name)}/${rest}`;
