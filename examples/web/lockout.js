// The delay after failed attempts, and the clocks that time it: docs/reference/porting.md.

const NO_BOOT_ID = "process-";
const THIS_PAGE = NO_BOOT_ID + crypto.randomUUID();

/** A page can't see the system's boot, so each load stands for one. */
export const pageClock = () => ({
  wall: Date.now() / 1000,
  boot: THIS_PAGE,
  uptime: performance.now() / 1000,
});

/** The wall clock, which can be set, counts only across a restart. */
export function elapsed(now, earlier) {
  if (now.boot === earlier.boot) return Math.max(now.uptime - earlier.uptime, 0);
  const byWall = now.wall - earlier.wall;
  if (now.boot.startsWith(NO_BOOT_ID) && byWall >= 0) return byWall;
  return Math.max(byWall, now.uptime);
}

export function secondsToWait({ attempts, delay, max_delay }, { failures, last_failure }, now) {
  if (failures < attempts) return 0;
  const full = Math.min(delay * 2 ** (failures - attempts), max_delay);
  return Math.max(full - elapsed(now, last_failure), 0);
}
