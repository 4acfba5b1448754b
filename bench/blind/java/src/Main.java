import java.io.IOException;
import java.net.InetSocketAddress;
import java.net.ServerSocket;
import java.net.Socket;

/** Parses the flags and accepts connections. */
public final class Main {
    public static void main(String[] args) throws IOException {
        String ip = "127.0.0.1", neighborIp = null;
        int port = 5035, neighborPort = -1, clientLimit = Integer.MAX_VALUE;
        try {
            for (int i = 0; i < args.length; i += 2) {
                require(i + 1 < args.length, args[i] + " needs a value");
                String value = args[i + 1];
                switch (args[i]) {
                    case "--ip" -> ip = value;
                    case "--port" -> port = Integer.parseInt(value);
                    case "--client-limit" -> clientLimit = Integer.parseInt(value);
                    case "--neighbor-ip" -> neighborIp = value;
                    case "--neighbor-port" -> neighborPort = Integer.parseInt(value);
                    case "--fault" -> Fault.select(value);
                    default -> require(false, "unknown flag " + args[i]);
                }
            }
            require((neighborIp == null) == (neighborPort < 0),
                    "--neighbor-ip and --neighbor-port go together");
        } catch (IllegalArgumentException e) {
            System.err.println("error: " + e.getMessage());
            System.exit(2);
        }

        ServerSocket server = new ServerSocket();
        server.setReuseAddress(true);
        server.bind(new InetSocketAddress(ip, port), 4096);
        Broker broker = new Broker(ip + ":" + server.getLocalPort(), clientLimit);
        if (neighborIp != null) broker.mesh.join(neighborIp + ":" + neighborPort);
        while (true) {
            try {
                Socket socket = server.accept();
                new Connection(broker, socket).start();
            } catch (IOException e) {
                System.err.println("accept: " + e.getMessage());
                Timers.sleep(50);
            }
        }
    }

    private static void require(boolean condition, String message) {
        if (!condition) throw new IllegalArgumentException(message);
    }
}
