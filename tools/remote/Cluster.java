import com.sun.net.httpserver.HttpExchange;
import com.sun.net.httpserver.HttpServer;
import java.io.File;
import java.io.IOException;
import java.io.OutputStream;
import java.net.InetSocketAddress;
import java.nio.file.Files;
import org.apache.hadoop.conf.Configuration;
import org.apache.hadoop.fs.FileSystem;
import org.apache.hadoop.fs.Path;
import org.apache.hadoop.hdfs.MiniDFSCluster;
import org.apache.hadoop.hdfs.MiniDFSNNTopology;

/**
 * An HDFS called mycluster with two NameNodes, on loopback: {@code Cluster DIR PORT}.
 *
 * <p>The NameNodes are on PORT+1 and PORT+2. On PORT, tests reach Hadoop's own client and the
 * NameNodes' switches over HTTP:
 *
 * <pre>
 * GET, PUT /files/PATH   reads a file, or lists a directory with all below it | writes a file
 * POST /files/PATH       makes a file an hour old
 * POST /lose             stops the active NameNode, and makes the other one active if it runs
 * POST /restore          starts whichever is stopped, and sees that one is active
 * </pre>
 */
public class Cluster {
  private final MiniDFSCluster cluster;
  private final FileSystem files;
  private final boolean[] stopped = new boolean[2];
  private int active = 0;

  Cluster(File dir, int port) throws IOException {
    Configuration client = new Configuration(false);
    client.set("fs.defaultFS", "hdfs://mycluster");
    client.set("dfs.nameservices", "mycluster");
    client.set("dfs.ha.namenodes.mycluster", "nn1,nn2");
    client.set(
        "dfs.client.failover.proxy.provider.mycluster",
        "org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider");
    MiniDFSNNTopology.NSConf service = new MiniDFSNNTopology.NSConf("mycluster");
    for (int node = 1; node <= 2; node++) {
      client.set("dfs.namenode.rpc-address.mycluster.nn" + node, "127.0.0.1:" + (port + node));
      service.addNN(new MiniDFSNNTopology.NNConf("nn" + node).setIpcPort(port + node));
    }
    try (OutputStream site = Files.newOutputStream(new File(dir, "hdfs-site.xml").toPath())) {
      client.writeXml(site);
    }

    Configuration server = new Configuration();
    // Small blocks, so that small tests cross their edges; and no waiting after a restart.
    server.set("dfs.blocksize", "8m");
    server.set("dfs.heartbeat.interval", "1");
    server.set("dfs.namenode.safemode.extension", "0");
    server.set("dfs.ha.log-roll.period", "-1");
    server.set("ipc.client.connect.max.retries", "0");
    cluster =
        new MiniDFSCluster.Builder(server, new File(dir, "hdfs"))
            .nnTopology(new MiniDFSNNTopology().addNameservice(service))
            .numDataNodes(1)
            .build();
    cluster.transitionToActive(active);
    files = FileSystem.newInstance(client);
  }

  private void lose() throws IOException {
    cluster.shutdownNameNode(active);
    stopped[active] = true;
    active = 1 - active;
    if (!stopped[active]) {
      cluster.transitionToActive(active);
    }
  }

  private void restore() throws IOException {
    for (int node = 0; node < 2; node++) {
      if (stopped[node]) {
        cluster.restartNameNode(node, false);
        stopped[node] = false;
      }
    }
    cluster.waitClusterUp();
    cluster.transitionToActive(active);
  }

  private void send(Path path, OutputStream reply) throws IOException {
    if (files.getFileStatus(path).isFile()) {
      try (var in = files.open(path)) {
        in.transferTo(reply);
      }
      return;
    }
    for (var found = files.listFiles(path, true); found.hasNext(); ) {
      reply.write((found.next().getPath().toUri().getPath() + "\n").getBytes());
    }
  }

  private void answer(HttpExchange exchange) throws IOException {
    String target = exchange.getRequestURI().getPath();
    Path path = target.startsWith("/files/") ? new Path(target.substring("/files".length())) : null;
    boolean reads = path != null && exchange.getRequestMethod().equals("GET");
    try (exchange) {
      if (target.equals("/lose")) {
        lose();
      } else if (target.equals("/restore")) {
        restore();
      } else if (path == null || reads && !files.exists(path)) {
        exchange.sendResponseHeaders(404, -1);
        return;
      } else if (exchange.getRequestMethod().equals("POST")) {
        files.setTimes(path, System.currentTimeMillis() - 3_600_000, -1);
      } else if (!reads) {
        try (var out = files.create(path)) {
          exchange.getRequestBody().transferTo(out);
        }
      }
      exchange.sendResponseHeaders(200, 0);
      if (reads) {
        send(path, exchange.getResponseBody());
      }
    } catch (IOException | RuntimeException error) {
      error.printStackTrace();
    }
  }

  public static void main(String[] arguments) throws IOException {
    int port = Integer.parseInt(arguments[1]);
    Cluster cluster = new Cluster(new File(arguments[0]), port);
    HttpServer server = HttpServer.create(new InetSocketAddress("127.0.0.1", port), 0);
    server.createContext("/", cluster::answer);
    server.start();
  }
}
