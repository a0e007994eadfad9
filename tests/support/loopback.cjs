// The MCP project's test servers listen on every interface. Preloaded, this keeps them on loopback.
const net = require("node:net");
const listen = net.Server.prototype.listen;
net.Server.prototype.listen = function (port, ...rest) {
  // Given a host, `listen` binds later, and their code asks for the port at once.
  const handle = net._createServerHandle("127.0.0.1", Number(port), 4);
  return listen.call(this, handle, ...rest.filter((argument) => typeof argument === "function"));
};
