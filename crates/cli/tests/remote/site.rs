//! A directory of one test's own on one of the servers.

use std::io::Write;
use std::ops::Deref;
use std::process::{Child, Stdio};
use std::sync::{Mutex, MutexGuard, PoisonError};

use spillfold::Config;

use crate::sandbox::Sandbox;

/// Some tests stop a NameNode, so they all take turns.
static TURN: Mutex<()> = Mutex::new(());

/// A variable of `tools/servers env`.
pub fn variable(name: &str) -> String {
    std::env::var(name).unwrap_or_else(|_| panic!("{name} is not set; run .ci/remote"))
}

/// Where S3 listens.
pub fn s3_address() -> String {
    let port = variable("AWS_ENDPOINT_URL").strip_prefix("http://127.0.0.1:").map(str::to_owned);
    format!("127.0.0.1:{}", port.expect("the tests' S3 is on loopback"))
}

/// The properties of `hdfs://mycluster`, with its NameNodes at these addresses.
pub fn cluster(addresses: [String; 2]) -> Vec<String> {
    vec![
        "dfs.nameservices=mycluster".into(),
        "dfs.ha.namenodes.mycluster=nn1,nn2".into(),
        format!("dfs.namenode.rpc-address.mycluster.nn1={}", addresses[0]),
        format!("dfs.namenode.rpc-address.mycluster.nn2={}", addresses[1]),
        "dfs.client.failover.proxy.provider.mycluster=\
         org.apache.hadoop.hdfs.server.namenode.ha.ConfiguredFailoverProxyProvider"
            .into(),
    ]
}

pub fn name_nodes() -> [String; 2] {
    ["HDFS_NN1", "HDFS_NN2"].map(variable)
}

pub fn as_options(properties: &[String]) -> String {
    properties.iter().map(|property| format!(" -D {property}")).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Server {
    S3,
    Hdfs,
}

/// A sandbox and a remote directory. In scripts, `$R` is that directory and `$HA` the options for HDFS.
pub struct Site {
    sandbox: Sandbox,
    pub server: Server,
    /// The directory's path on its server, without the first slash, and its URI.
    pub dir: String,
    pub uri: String,
    _turn: MutexGuard<'static, ()>,
}

impl Deref for Site {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.sandbox
    }
}

impl Site {
    pub fn new(server: Server) -> Self {
        let (_turn, dir) =
            (TURN.lock().unwrap_or_else(PoisonError::into_inner), format!("t{:x}", fastrand::u64(..)));
        // No test starts unless the endpoint is on loopback.
        s3_address();
        let uri = format!("{}/{dir}", if server == Server::S3 { "s3://test" } else { "hdfs://mycluster" });
        Self { sandbox: Sandbox::new(), server, dir, uri, _turn }
    }

    pub fn on_both(test: impl Fn(&Site)) {
        for site in [Server::S3, Server::Hdfs].into_iter().map(Site::new) {
            println!("on {}", site.uri);
            test(&site);
            assert_eq!(site.litter(), "");
            assert!(site.files("").iter().all(|name| !name.contains(".spillfold")), "{:?}", site.files(""));
        }
    }

    pub fn script(&self, script: &str) -> String {
        format!("R={}; HA='{}'; {script}", self.uri, as_options(&cluster(name_nodes())))
    }

    pub fn ok(&self, script: &str) -> String {
        self.output(&self.script(script))
    }

    /// Runs a script that must end with `status`, and print `expected`.
    #[track_caller]
    pub fn fails(&self, script: &str, status: i32, expected: &str) -> String {
        self.sandbox.fails(&self.script(script), status, expected)
    }

    /// Starts a script, and returns once it is reading its standard input.
    pub fn started(&self, script: &str) -> Child {
        let mut child = self.shell(&self.script(script)).stdin(Stdio::piped()).spawn().unwrap();
        // Blank lines, and more of them than a pipe holds.
        child.stdin.as_mut().unwrap().write_all(" \n".repeat(1_250_000).as_bytes()).unwrap();
        child
    }

    /// The configuration of a job in this process.
    pub fn config(&self) -> Config {
        let mut config = Config::new();
        cluster(name_nodes()).iter().for_each(|property| _ = config.define(property).unwrap());
        config.set(spillfold::key::TEMP_DIR, self.path("spill").display()).clone()
    }

    /// The other client's command.
    pub fn curl(&self) -> String {
        let signed = " --aws-sigv4 aws:amz:us-east-1:s3 -u $AWS_ACCESS_KEY_ID:$AWS_SECRET_ACCESS_KEY \
                      -H x-amz-content-sha256:UNSIGNED-PAYLOAD";
        format!("curl -sSf --noproxy '*'{}", if self.server == Server::S3 { signed } else { "" })
    }

    /// The other client's address for `name`.
    pub fn url(&self, name: &str) -> String {
        let top = if self.server == Server::S3 { "$AWS_ENDPOINT_URL/test" } else { "$HDFS_CONTROL/files" };
        format!("\"{top}/{}/{name}\"", self.dir)
    }

    pub fn put(&self, local: &str, name: &str) {
        self.output(&format!("{} -T '{local}' {}", self.curl(), self.url(name)));
    }

    pub fn get(&self, name: &str) -> String {
        self.output(&format!("{} {}", self.curl(), self.url(name)))
    }

    fn keys(&self, query: &str) -> Vec<String> {
        let answer = self.output(&format!("{} \"$AWS_ENDPOINT_URL/test?{query}\"", self.curl()));
        answer.split("<Key>").skip(1).map(|rest| rest.split_once('<').unwrap().0.to_owned()).collect()
    }

    /// The files whose names start with `prefix`, in order.
    pub fn files(&self, prefix: &str) -> Vec<String> {
        let all = match self.server {
            Server::S3 => self.keys(&format!("list-type=2&max-keys=5000&prefix={}%2F", self.dir)),
            Server::Hdfs => {
                self.run(&format!("{} {}", self.curl(), self.url(""))).1.lines().map(Into::into).collect()
            }
        };
        let names = all.iter().filter_map(|path| Some(path.split_once(&format!("{}/", self.dir))?.1));
        let mut names: Vec<String> = names.filter(|name| name.starts_with(prefix)).map(Into::into).collect();
        names.sort();
        names
    }

    /// How many multipart uploads are neither completed nor aborted.
    pub fn open_uploads(&self) -> usize {
        self.keys("uploads=").iter().filter(|key| key.contains(&self.dir)).count()
    }

    /// Stops the active NameNode (`lose`), or brings both back (`restore`).
    pub fn control(&self, action: &str) {
        self.output(&format!("curl -sSf --noproxy '*' -X POST $HDFS_CONTROL/{action}"));
    }

    /// Writes `lines` different lines of 24 bytes, out of order, to a local file.
    pub fn numbers(&self, name: &str, lines: u32) {
        self.output(&format!("seq -f '%08.0f lorem ipsum 24' {lines} | rev > {name}"));
    }
}
