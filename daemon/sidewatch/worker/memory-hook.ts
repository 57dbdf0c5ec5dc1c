/**
 * The sidewatch memory hook for the Anthropic TypeScript SDK. It needs only Node 20 or later.
 *
 *     const client = new Anthropic({ middleware: [memoryHook()] });
 *
 * It tells sidewatch what the server says each memory should hold: ids, access modes, paths and
 * hashes; never content or credentials. It never throws, and a daemon that is absent, stopped or
 * slow holds a request up for 50 ms at the most.
 */
import { createHash, randomBytes } from "node:crypto";
import { existsSync, lstatSync, readdirSync, readFileSync, statSync } from "node:fs";
import { createConnection, type Socket } from "node:net";
import { dirname, join, resolve } from "node:path";
import { createInterface } from "node:readline";

type Message = { type: string; [field: string]: unknown };
type Memory = { type: string; id: string; path: string; content_sha256: string; content_size_bytes?: number };
type Store = {
  type: string;
  memory_store_id: string;
  access?: string | null;
  name?: string | null;
  mount_path?: string | null;
  instructions?: string | null;
};
type Answer = Memory & {
  data: Memory[] & { id?: string };
  next_page?: string | null;
  resources?: Store[];
  error?: { message?: string };
};
type Session = { id: string; stores: Map<string, Store>; mounts: Map<string, Mount>; heard: number };
type Call = { method: string; route: string; query: URLSearchParams; body: unknown };
type Request = { url: string; method?: string; body?: unknown };

const MARKER = "/.anthropic-memory-store";
const PATHS_PER_LINE = 100;
const MAX_IDLE = 64;
const MAX_OPEN_LISTINGS = 8;
const [MAX_VERSIONS, MAX_CHANGES] = [16, 1000];
const [MAX_ENDED, MAX_ENDED_BYTES] = [1024, 8 * 1024 * 1024];
const MAX_BACKLOG_BYTES = 32 * 1024 * 1024;
const [SEND_MS, RETRY_MS, REFUSED_MS, CTIME_SLACK_MS] = [50, 250, 30_000, 50];
const REFUSALS = [400, 403, 413, 422];
const SILENT_MS = 900_000;
/** The answers to a heartbeat at which a worker gives its work item up. */
const LEASE_LOST = [401, 403, 404, 412];

const POLL = /^environments\/[^/]+\/work\/poll$/;
const WORK = /^environments\/[^/]+\/work\/([^/]+)\/(heartbeat|stop)$/;
const SESSION = /^sessions\/([^/]+)(\/.*)?$/;
const MEMORIES = /^memory_stores\/([^/]+)\/memories(?:\/([^/]+))?$/;
const RECEIPT = /"type":\s*"taken",\s*"mount":\s*(\d+)/;
const REFUSAL = /"type":\s*"error"/;

/** The socket is the argument, SIDEWATCH_HOOK_SOCKET, or the daemon's default. */
export function memoryHook(socket = process.env["SIDEWATCH_HOOK_SOCKET"]) {
  const defaults = ["/run/sidewatch/hook.sock", `/tmp/sidewatch-${process.geteuid?.()}/hook.sock`];
  const sessions: Sessions = new Sessions((number, messages) => connection.keep(number, messages));
  const connection = new Connection(socket ? [socket] : defaults, () => sessions.known());
  const wrap = process.env["ANTHROPIC_SIDEWATCH_PROXY"];

  return async <R extends Request>(request: R, next: (request: R) => Promise<Response>) => {
    // `sidewatch wrap` reports what goes through it, and only one hook can speak for a mount.
    if (wrap && request.url.startsWith(wrap)) return next(request);
    let call: Call | undefined;
    // A step that fails affects only the store that the request is about.
    const guarded = async (work: () => Promise<void>): Promise<void> => {
      try {
        await work();
      } catch (error) {
        process.emitWarning(`the sidewatch memory hook could not follow a request: ${error}`);
        await connection.send(sessions.loseTrack(call));
      }
    };
    await guarded(async () => {
      await connection.start();
      const url = new URL(request.url);
      const route = url.pathname.split("/v1/").pop() ?? "";
      const method = (request.method ?? "GET").toUpperCase();
      call = { method, route, query: url.searchParams, body: request.body };
      await connection.send(sessions.before(call));
    });
    let response: Response;
    try {
      response = await next(request);
    } catch (error) {
      await guarded(async () => call && connection.send(sessions.failed(call, undefined, null)));
      throw error;
    }
    await guarded(async () => {
      if (!call) return;
      // An empty poll and a proxy's error page are not JSON, nor is an answer that was cut off.
      const answer = needsAnswer(call) ? await response.clone().json().catch(() => null) : null;
      const status = response.status >= 400 ? response.status : undefined;
      if (answer && !status) await connection.send(sessions.after(call, answer as Answer));
      else await connection.send(sessions.failed(call, status, answer as Answer | null));
    });
    return response;
  };
}

function needsAnswer({ method, route }: Call): boolean {
  return MEMORIES.test(route) || (method === "GET" && (POLL.test(route) || /^sessions\/[^/]+$/.test(route)));
}

/**
 * The daemon takes silence for proof, so a message is either on time or the link is visibly down.
 * A send that cannot finish at once closes the link; a timer reopens it and repeats what is known.
 */
class Connection {
  #paths: string[];
  #known: () => Message[];
  #token = randomBytes(32).toString("hex");
  #started: Promise<void> | undefined;
  #link: Socket | undefined;
  #live = false;
  /** Mounts that are over, until a daemon says that it has saved them. */
  #ended = new Map<number, string>();
  #forgotten = 0;

  constructor(paths: string[], known: () => Message[]) {
    this.#paths = paths;
    this.#known = known;
  }

  /** The first request waits for the first try, so that no session begins unseen. */
  start(): Promise<void> {
    return (this.#started ??= new Promise((done) => {
      setTimeout(done, SEND_MS);
      this.#open(0, done);
    }));
  }

  async send(iterable: Iterable<Message>): Promise<void> {
    const [messages, link] = [[...iterable], this.#link];
    if (!link || !messages.length) return;
    const written = write(link, lines(messages));
    if (this.#live && link.writableLength > 0) {
      await Promise.race([written, new Promise((done) => setTimeout(done, SEND_MS))]);
      if (link.writableLength > 0) link.destroy();
    } else if (link.writableLength > MAX_BACKLOG_BYTES) {
      link.destroy();
    }
  }

  keep(number: number, messages: Message[]): void {
    this.#ended.set(number, lines(messages));
    let bytes = [...this.#ended.values()].reduce((sum, text) => sum + text.length, 0);
    for (const [oldest, text] of this.#ended) {
      if (this.#ended.size <= MAX_ENDED && bytes <= MAX_ENDED_BYTES) break;
      this.#ended.delete(oldest);
      bytes -= text.length;
      this.#forgotten++;
    }
  }

  #open(index: number, tried: () => void): void {
    const link = createConnection(this.#paths[index] ?? "").unref();
    let [connected, refused] = [false, false];
    link.on("error", () => {});
    createInterface({ input: link })
      .on("error", () => {})
      .on("line", (line) => {
        const [, number] = RECEIPT.exec(line) ?? [];
        if (number) this.#ended.delete(Number(number));
        if (!REFUSAL.test(line)) return;
        refused = true;
        process.emitWarning(`sidewatch refused the memory hook: ${line}`);
      });
    link.on("connect", async () => {
      [connected, this.#link] = [true, link];
      const hello = { type: "hello", version: 2, token: this.#token, forgotten: this.#forgotten };
      await write(link, lines([hello]) + [...this.#ended.values()].join("") + lines(this.#known()));
      while (link.writableLength > 0 && !link.destroyed) await write(link, "");
      if (link.destroyed) return;
      this.#live = true;
      await this.send([{ type: "ready" }]);
      tried();
    });
    link.on("close", () => {
      [this.#link, this.#live] = [undefined, false];
      if (!connected && index + 1 < this.#paths.length) return this.#open(index + 1, tried);
      tried();
      setTimeout(() => this.#open(0, tried), refused ? REFUSED_MS : RETRY_MS).unref();
    });
  }
}

function lines(messages: Message[]): string {
  return messages.map((message) => `${JSON.stringify(message)}\n`).join("");
}

function write(link: Socket, text: string): Promise<unknown> {
  return new Promise((done) => link.write(text, done));
}

/** Follows a worker's API calls from work item to session to mounted store. */
class Sessions {
  #sessions = new Map<string, Session>();
  #work = new Map<string, string | undefined>();
  #keep: (number: number, messages: Message[]) => void;

  constructor(keep: (number: number, messages: Message[]) => void) {
    this.#keep = keep;
  }

  /** An answer could not be followed. If it was about a store, its manifest may be wrong. */
  loseTrack(call: Call | undefined): Message[] {
    return this.#mounts(MEMORIES.exec(call?.route ?? "")?.[1] ?? "").map((mount) => mount.lose());
  }

  known(): Message[] {
    const mounts = [...this.#sessions.values()].flatMap((session) => [...session.mounts.values()]);
    return mounts.flatMap((mount) => [...mount.known()]);
  }

  *before({ method, route, body }: Call): Iterable<Message> {
    const [, workId, action] = WORK.exec(route) ?? [];
    if (workId && action === "stop") yield* this.#endWork(workId);
    else if (workId && !this.#work.has(workId)) this.#began(workId, undefined);
    const held = this.#sessions.get(this.#work.get(workId ?? "") ?? "");
    if (held) held.heard = performance.now();
    for (const each of POLL.test(route) ? [...this.#sessions.values()] : []) {
      if (isOver(each)) yield* this.#end(each.id);
    }
    const session = this.#sessions.get(SESSION.exec(route)?.[1] ?? "");
    if (!session?.mounts.size) return;
    const events: Message[] = (method === "POST" && parsed(body).events) || [];
    const isResult = events.some(({ type }) => /^user\.(custom_)?tool_result$/.test(type));
    for (const mount of session.mounts.values()) {
      if (isResult) yield* mount.result();
      else mount.look();
    }
  }

  *after({ method, route, query }: Call, answer: Answer): Iterable<Message> {
    const [, storeId, memoryId] = MEMORIES.exec(route) ?? [];
    if (POLL.test(route)) {
      this.#began(answer.id, answer.data?.id);
    } else if (!storeId) {
      this.#retrieved(answer.id, answer.resources ?? []);
    } else if (method === "POST") {
      for (const mount of this.#mounts(storeId)) yield mount.uploaded(answer);
    } else if (method === "DELETE") {
      for (const mount of this.#mounts(storeId)) mount.deleted(memoryId ?? "");
    } else if (memoryId) {
      for (const mount of this.#mounts(storeId)) yield* mount.retrieved(answer);
    } else if (["path_prefix", "depth"].every((name) => /^[/0]?$/.test(query.get(name) ?? ""))) {
      const [page, full] = [query.get("page") ?? "", query.get("view") === "full"];
      if (full && !page) yield* this.#downloadBegins(storeId);
      const memories = answer.data.filter((item) => item.type === "memory");
      const mounts = this.#mounts(storeId);
      for (const mount of mounts) {
        // A listing names no session, so of two mounts the other one may be in its teardown.
        if (!page && !full && mounts.length === 1) yield* mount.changes();
        yield* mount.listed(page, answer.next_page ?? "", memories, full);
      }
    }
  }

  /** No status means that the answer was lost, or could not be read. */
  *failed(call: Call, status: number | undefined, answer: Answer | null): Iterable<Message> {
    const held = this.#sessions.get(this.#work.get(WORK.exec(call.route)?.[1] ?? "") ?? "");
    if (held && LEASE_LOST.includes(status ?? 0)) held.heard = -Infinity;
    const [, storeId, memoryId] = MEMORIES.exec(call.route) ?? [];
    if (!storeId || call.method !== "POST") return;
    const { path: named, content } = parsed(call.body);
    if (typeof content !== "string") return;
    const sha256 = sha256Of(content);
    const reason = wellFormed(String(answer?.error?.message ?? `HTTP ${status}`).slice(0, 200));
    for (const mount of this.#mounts(storeId)) {
      const path = wellFormed((named ?? mount.pathOf(memoryId ?? "")).slice(0, 4096));
      if (!path.startsWith("/")) continue;
      if (!status || status === 408 || status >= 500) yield mount.unanswered(path, sha256);
      else if (REFUSALS.includes(status)) yield mount.refused(path, sha256, reason);
    }
  }

  #began(workId: string, sessionId: string | undefined): void {
    this.#work.set(workId, sessionId);
    const idle = [...this.#work].filter(([, held]) => !this.#sessions.has(held ?? ""));
    for (const [key] of idle.slice(0, -MAX_IDLE)) this.#work.delete(key);
  }

  #retrieved(id: string, resources: Store[]): void {
    const attached = resources.filter(({ type }) => type === "memory_store");
    const stores = new Map(attached.map((store) => [store.memory_store_id, store]));
    const fresh = { id, stores, mounts: new Map(), heard: performance.now() };
    if (!this.#sessions.has(id)) this.#sessions.set(id, fresh);
    // A process that is handed its work item never polls. Its heartbeat comes first.
    const unclaimed = [...this.#work].find(([, held]) => !held);
    if (unclaimed && !this.#isWorkedOn(id)) this.#work.set(unclaimed[0], id);
    const idle = [...this.#sessions.values()].filter(({ mounts }) => !mounts.size);
    for (const session of idle.slice(0, -MAX_IDLE)) this.#sessions.delete(session.id);
  }

  *#downloadBegins(storeId: string): Iterable<Message> {
    // A listing names no session. It is the newest one's, of those that are being worked on.
    const having = [...this.#sessions.values()].filter(({ stores }) => stores.has(storeId));
    const session = having.filter(({ id }) => this.#isWorkedOn(id)).pop() ?? having.at(-1);
    const store = session?.stores.get(storeId);
    if (!session || !store) return;
    const folder = resolve(store.mount_path || join("memory", store.name || storeId));
    if (!existsSync(folder)) return;
    for (const other of having) {
      const holdsFolder = other.mounts.get(storeId)?.folder === folder;
      if (other !== session && holdsFolder) yield* this.#end(other.id);
    }
    // In another folder it is the session's next work item, or the recovery after a wipe.
    const earlier = session.mounts.get(storeId);
    if (earlier?.isInPlace) return;
    if (earlier) yield* earlier.end();
    const mount = new Mount(folder, this.#keep, {
      session_id: session.id,
      store_id: storeId,
      access: store.access === "read_only" ? "read_only" : "read_write",
      name: store.name ?? null,
      instructions: [...(store.instructions ?? "")].length,
      stores: session.stores.size,
    });
    session.mounts.set(storeId, mount);
    yield* mount.attach();
  }

  #isWorkedOn(sessionId: string): boolean {
    return [...this.#work.values()].includes(sessionId);
  }

  #mounts(storeId: string): Mount[] {
    return [...this.#sessions.values()].flatMap(({ mounts }) => mounts.get(storeId) ?? []);
  }

  *#endWork(workId: string): Iterable<Message> {
    yield* this.#end(this.#work.get(workId) ?? "");
    this.#work.delete(workId);
  }

  *#end(sessionId: string): Iterable<Message> {
    const session = this.#sessions.get(sessionId);
    this.#sessions.delete(sessionId);
    if (session) for (const mount of session.mounts.values()) yield* mount.end();
  }
}

/** A worker that loses its lease tears down, and sends no stop. */
function isOver({ heard, mounts }: Session): boolean {
  const isSilent = performance.now() - heard > SILENT_MS;
  return isSilent && ![...mounts.values()].some(({ folder }) => existsSync(folder));
}

function sha256Of(content: string | Buffer): string {
  return createHash("sha256").update(content).digest("hex");
}

/** The folder's device, inode number and time of birth. Undefined if no folder is there. */
function identityOf(folder: string): string | undefined {
  const found = existsSync(folder) ? lstatSync(folder, { bigint: true }) : undefined;
  return found?.isDirectory() ? `${found.dev}:${found.ino}:${found.birthtimeNs}` : undefined;
}

function parsed(body: unknown): { events?: Message[]; path?: string; content?: string } {
  return typeof body === "string" ? JSON.parse(body) : {};
}

/** The daemon takes only Unicode, and half of a surrogate pair is not. */
function wellFormed(text: string): string {
  return Buffer.from(text).toString();
}

/** One store of one work item. If its folder is replaced, it tells of that as a new mount. */
class Mount {
  static #count = 0;
  readonly folder: string;
  #number = 0;
  #facts: Record<string, unknown>;
  #keep: (number: number, messages: Message[]) => void;
  #isLost = false;
  /** The versions that each path may hold, oldest first. A null stands for no file. */
  #versions = new Map<string, (string | null)[]>();
  #replacing = new Set<string>();
  #onServer = new Map<string, Memory>();
  #uploaded = new Map<string, Message>();
  #refused = new Map<string, Message>();
  /** The versions sent. It is open until a listing has shown that the server has none of them. */
  #unanswered = new Map<string, { hashes: string[]; isOpen: boolean }>();
  #pathsById = new Map<string, string>();
  #unlisted = new Map<string, Set<string>>();
  #presence: Presence;
  /** The changes that uploads have shown since the last comparison, and those that were told. */
  #written: Record<string, unknown>[] = [];
  #told: Message[][] = [];
  #comparisons = 0;
  #compared = Date.now() / 1000;

  constructor(folder: string, keep: (number: number, messages: Message[]) => void, facts: object) {
    this.folder = folder;
    this.#keep = keep;
    this.#facts = { ...facts, folder };
    this.#presence = new Presence(folder);
    const hasMarker = existsSync(folder + MARKER);
    if (hasMarker) this.#versions.set(MARKER, [sha256Of(readFileSync(folder + MARKER))]);
  }

  get isInPlace(): boolean {
    return identityOf(this.folder) === this.#facts["identity"];
  }

  attach(): Iterable<Message> {
    const root = statSync(dirname(this.folder), { bigint: true });
    const place = { identity: identityOf(this.folder), root_identity: `${root.dev}:${root.ino}` };
    this.#facts = { ...this.#facts, ...place, began: Date.now() / 1000 };
    [this.#number, this.#told] = [++Mount.#count, []];
    return this.known();
  }

  *known(): Iterable<Message> {
    yield this.#message("attach", this.#facts);
    yield* this.#announce([...this.#versions].flatMap(([path, all]) => all.map((v) => [path, v])));
    yield* this.#uploaded.values();
    for (const [path, { hashes, isOpen }] of this.#unanswered) {
      if (isOpen) yield this.#message("unanswered", { path, sha256: hashes.at(-1) });
    }
    yield* [...this.#refused.values(), ...this.#told.flat(), this.#size()];
    if (this.#isLost) yield this.lose();
  }

  lose(): Message {
    this.#isLost = true;
    return this.#message("lost");
  }

  /** One page of an unfiltered listing. Only the last one can show that a memory is gone. */
  *listed(page: string, nextPage: string, memories: Memory[], full: boolean): Iterable<Message> {
    if (!page) {
      // A worker that could not write a version fetches it again at each sync.
      for (const [path, versions] of this.#versions) {
        if (!this.#replacing.has(path)) versions.splice(0, versions.length - 1);
        if (versions.length === 1 && !versions[0]) this.#versions.delete(path);
      }
      this.#replacing.clear();
      if (this.#unlisted.size >= MAX_OPEN_LISTINGS) this.#unlisted.clear();
      this.#unlisted.set("", new Set(this.#onServer.keys()));
    }
    for (const memory of memories) {
      this.#pathsById.set(memory.id, memory.path);
      const sent = this.#unanswered.get(memory.path)?.hashes;
      if (sent?.includes(memory.content_sha256)) yield this.uploaded(memory);
    }
    if (full) yield* this.#fetched(memories);
    const unlisted = this.#unlisted.get(page);
    if (!unlisted) return;
    this.#unlisted.delete(page);
    for (const { path } of memories) unlisted.delete(path);
    if (nextPage) return void this.#unlisted.set(nextPage, unlisted);
    const gone = [...unlisted].filter((path) => this.#onServer.delete(path));
    for (const path of gone) this.#allow(path, null);
    yield* [...this.#announce(gone.map((path) => [path, null])), this.#size()];
    for (const [path, upload] of this.#unanswered) {
      if (upload.isOpen) yield this.#message("unanswered", { path, sha256: null });
      upload.isOpen = false;
    }
  }

  retrieved(memory: Memory): Iterable<Message> {
    // A worker writes to the path that was listed, also if the memory was renamed since.
    return this.#fetched([{ ...memory, path: this.#pathsById.get(memory.id) ?? memory.path }]);
  }

  uploaded(memory: Memory): Message {
    const { id, path, content_sha256: sha256, content_size_bytes: size } = memory;
    const [message, before] = [this.#message("uploaded", { path, sha256 }), this.#hashOf(path)];
    if (before !== sha256) this.#written.push({ path, sha256, size, before });
    this.#pathsById.set(id, path);
    this.#remember(memory);
    this.#uploaded.set(path, message);
    this.#refused.delete(path);
    this.#unanswered.delete(path);
    return message;
  }

  deleted(memoryId: string): void {
    if (this.#facts["access"] !== "read_only") this.#onServer.delete(this.pathOf(memoryId));
  }

  refused(path: string, sha256: string, reason: string): Message {
    const message = this.#message("refused", { path, sha256, reason });
    this.#refused.set(path, message);
    return message;
  }

  unanswered(path: string, sha256: string): Message {
    const hashes = [...(this.#unanswered.get(path)?.hashes ?? []), sha256].slice(-MAX_VERSIONS);
    this.#unanswered.set(path, { hashes, isOpen: true });
    return this.#message("unanswered", { path, sha256 });
  }

  pathOf(memoryId: string): string {
    return this.#pathsById.get(memoryId) ?? "";
  }

  look(): void {
    this.#presence.look(this.isInPlace);
  }

  *result(): Iterable<Message> {
    yield* [...this.changes(), this.#message("compared", { number: 0, before_result: true })];
    if (this.isInPlace || !identityOf(this.folder)) return;
    yield* [...this.end(), ...this.attach()];
    this.#presence.startOver();
  }

  /** What was uploaded and what has gone since the last call. Not for a time of teardown. */
  changes(): Message[] {
    this.look();
    const missing = this.#isLost ? [] : this.#presence.takeMissing();
    const gone = missing.includes("/") ? ["/"] : missing;
    // No worker syncs a writable folder without its marker, so what goes from it is not deleted.
    const counts = this.#facts["access"] === "read_only" || existsSync(this.folder + MARKER);
    return this.#tell(counts ? gone.map((path) => ({ path, before: this.#hashOf(path) })) : []);
  }

  end(): Message[] {
    const last = [...this.#tell([]), this.#size(), this.#message("end")];
    this.#keep(this.#number, [...this.known(), this.#message("end")]);
    return last;
  }

  #tell(deletes: object[]): Message[] {
    const [changes, window] = [[...this.#written, ...deletes], [this.#compared, Date.now() / 1000]];
    [this.#written, this.#compared] = [[], Date.now() / 1000];
    if (!changes.length) return [];
    const told = changes.slice(0, MAX_CHANGES).map((c) => this.#message("changed", { ...c, window }));
    const omitted = changes.length - told.length;
    told.push(this.#message("compared", { number: ++this.#comparisons, omitted }));
    this.#told.push(told);
    while (this.#told.flat().length > 2 * MAX_CHANGES) this.#told.shift();
    return told;
  }

  #fetched(memories: Memory[]): Iterable<Message> {
    for (const memory of memories) {
      this.#allow(memory.path, memory.content_sha256);
      this.#remember(memory);
    }
    return this.#announce(memories.map((memory) => [memory.path, memory.content_sha256]));
  }

  #remember({ type, id, path, content_sha256, content_size_bytes = 0 }: Memory): void {
    this.#onServer.set(path, { type, id, path, content_sha256, content_size_bytes });
    this.#presence.expect(path);
  }

  #allow(path: string, sha256: string | null): void {
    const versions = this.#versions.get(path) ?? [];
    if (versions.at(-1) !== sha256) this.#versions.set(path, [...versions, sha256].slice(-MAX_VERSIONS));
    this.#replacing.add(path);
    if (sha256) return;
    this.#uploaded.delete(path);
    this.#presence.forget(path);
  }

  #hashOf(path: string): string | undefined {
    return this.#onServer.get(path)?.content_sha256;
  }

  #size(): Message {
    const sizes = [...this.#onServer.values()].map((memory) => memory.content_size_bytes ?? 0);
    const [bytes, largest] = [sizes.reduce((a, b) => a + b, 0), Math.max(0, ...sizes)];
    return this.#message("size", { files: sizes.length, bytes, largest });
  }

  *#announce(files: unknown[]): Iterable<Message> {
    for (let start = 0; start < files.length; start += PATHS_PER_LINE) {
      yield this.#message("fetched", { files: files.slice(start, start + PATHS_PER_LINE) });
    }
  }

  #message(type: string, fields: Record<string, unknown> = {}): Message {
    return { type, mount: this.#number, ...fields };
  }
}

/**
 * Which memories were on disk and no longer are. The store's own folder is "/".
 *
 * A daemon that is behind cannot tell a delete before the last tool result from the teardown
 * after it. The hook can, since it runs between the two.
 */
class Presence {
  #folder: string;
  #expected = new Map([["", new Set(["/", MARKER])]]);
  #ctimes = new Map<string, number>();
  #seen = new Set(["/", MARKER]);
  #missing = new Set<string>();

  constructor(folder: string) {
    this.#folder = folder;
  }

  expect(path: string): void {
    const parent = parentOf(path);
    this.#expected.set(parent, (this.#expected.get(parent) ?? new Set<string>()).add(path));
    this.#ctimes.delete(parent);
  }

  forget(path: string): void {
    this.#expected.get(parentOf(path))?.delete(path);
    for (const paths of [this.#seen, this.#missing]) paths.delete(path);
  }

  /** Another folder has taken the store's place. */
  startOver(): void {
    this.#seen = new Set(["/"]);
    this.#ctimes.clear();
  }

  look(isInPlace: boolean): void {
    for (const [parent, expected] of this.#expected) {
      const present = isInPlace ? this.#list(parent) : new Set<string>();
      for (const path of present ? expected : []) {
        if (present?.has(path)) {
          this.#seen.add(path);
          this.#missing.delete(path);
        } else if (this.#seen.has(path)) {
          this.#missing.add(path);
        }
      }
    }
  }

  takeMissing(): string[] {
    const missing = [...this.#missing];
    for (const path of missing) this.#seen.delete(path);
    this.#missing.clear();
    return missing;
  }

  /** Undefined if the folder has not changed, or cannot be read. */
  #list(parent: string): Set<string> | undefined {
    try {
      const ctime = statSync(this.#folder + parent).ctimeMs;
      if (this.#ctimes.get(parent) === ctime) return undefined;
      // A ctime this fresh may be shared by the next change.
      if (Date.now() - ctime > CTIME_SLACK_MS) this.#ctimes.set(parent, ctime);
      const names = ["", ...readdirSync(this.#folder + parent)];
      return new Set(names.map((name) => `${parent}/${name}`));
    } catch (error) {
      const { code } = error as NodeJS.ErrnoException;
      return code === "ENOENT" || code === "ENOTDIR" ? new Set() : undefined;
    }
  }
}

function parentOf(path: string): string {
  return path.slice(0, path.lastIndexOf("/"));
}
