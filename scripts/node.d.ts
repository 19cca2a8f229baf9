// The parts of Node that examples/workers/worker.js uses. Not every build of Node ships its types.

declare module "fs" {
  export interface ReadStream {
    readonly bytesRead: number;
  }
  export function createReadStream(path: string, options: { fd: number }): ReadStream;
  export function writeSync(fd: number, text: string): number;
}

declare module "readline" {
  import { ReadStream } from "fs";

  export function createInterface(options: { input: ReadStream }): {
    on(event: "line", listener: (line: string) => void): unknown;
  };
}
