// A row stays on show after its thread has left the listing, as when it no longer matches "Running".
// Its status must go on changing all the same.

import { get, threadPath } from "./api.js";

const isActive = ({ status }) => status === "running" || status === "waiting";

/** Gives a function that takes each listing, and reads the active threads among `rows` that it lacks. */
export function unlistedReader(rows, signal) {
  let active = [];

  async function reread(thread) {
    try {
      return { ...thread, ...(await get(threadPath(thread.id), {}, signal)) };
    } catch (error) {
      if (error.status !== 404) throw error;
      return { ...thread, status: "deleted" };
    }
  }

  return async ({ items }) => {
    const listed = new Set(items.map(({ id }) => id));
    const unlisted = await Promise.all(active.filter(({ id }) => rows.has(id) && !listed.has(id)).map(reread));
    active = [...items, ...unlisted].filter(isActive);
    return unlisted;
  };
}
