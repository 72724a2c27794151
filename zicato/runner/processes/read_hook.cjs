// What read_hook.py does in Python, for a Node process that a run starts.
const fs = require("fs");
const { syncBuiltinESMExports } = require("module");

const OPENING = ["open", "readFile", "createReadStream", "copyFile", "link", "rename"];

function watch(watched, log) {
  const noted = new Set();

  function onOpen(path) {
    const real = fs.realpathSync.native(path) + "/";
    for (const [place, name] of Object.entries(watched)) {
      if (real.startsWith(place + "/") && !noted.has(name)) {
        noted.add(name);
        fs.appendFileSync(log, `opened ${name}\0`);
      }
    }
  }

  for (const owner of [fs, fs.promises]) {
    for (const name of OPENING.flatMap((name) => [name, name + "Sync"])) {
      if (!owner[name]) continue;
      owner[name] = new Proxy(owner[name], {
        apply(original, self, args) {
          try {
            onOpen(args[0]);
          } catch {
            // It is a descriptor, or there is no such file, which the call itself will report.
          }
          return Reflect.apply(original, self, args);
        },
      });
    }
  }
  syncBuiltinESMExports();
}
