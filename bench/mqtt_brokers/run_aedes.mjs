// Serves aedes on the loopback port that the argument names. Node reads this from stdin, so that
// it looks for aedes in the current folder.
import { createServer } from "node:net";
import { Aedes } from "aedes";

const aedes = await Aedes.createBroker();
createServer(aedes.handle).listen(Number(process.argv[2]), "127.0.0.1");
