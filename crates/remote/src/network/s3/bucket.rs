//! The client of one bucket, and its failures in words that hold no credential.

use std::error::Error;
use std::io::{self, ErrorKind};
use std::sync::OnceLock;
use std::time::Duration;

use http::Method;
use object_store::ClientOptions;
use object_store::aws::{AmazonS3, AmazonS3Builder, AmazonS3ConfigKey as Setting, AwsAuthorizer};
use object_store::client::{HttpClient, HttpConnector, HttpError, HttpRequestBody, ReqwestConnector};
use object_store::path::Path as Key;
use object_store::signer::Signer;

use super::settings::{NO_CREDENTIALS, Settings};
use crate::Options;
use crate::network::link::UNREACHABLE;

pub struct Bucket {
    pub client: AmazonS3,
    pub name: String,
    pub root: String,
    pub server: String,
    pub retries: usize,
    region: String,
    /// What no message may hold.
    secrets: Vec<String>,
    /// For the one request that the client cannot make.
    http_options: ClientOptions,
    http: OnceLock<HttpClient>,
}

impl Bucket {
    pub fn new(name: &str, options: &Options) -> io::Result<Self> {
        let Settings { region, endpoint, retry, secrets, others } = Settings::new(name, options)?;
        let is_plain = endpoint.as_ref().is_some_and(|endpoint| endpoint.starts_with("http:"));
        // The usual 30 seconds are too few for parts that share a slow line.
        let mut http_options = ClientOptions::new()
            .with_timeout(Duration::from_secs(120))
            .with_allow_http(is_plain)
            // Nothing then needs them, and a small container may have none.
            .with_no_system_certificates(is_plain && !secrets.is_empty());
        let mut builder = AmazonS3Builder::new().with_retry(retry.clone());
        for (setting, value) in others.into_iter().chain(endpoint.clone().map(|url| (Setting::Endpoint, url)))
        {
            match setting {
                Setting::Client(setting) => http_options = http_options.with_config(setting, value),
                setting => builder = builder.with_config(setting, value),
            }
        }
        // The HTTP client takes its cryptography from the process. An embedder's own choice stands.
        #[allow(
            deprecated,
            reason = "ring has no post-quantum key exchange, but builds minutes sooner than aws-lc"
        )]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let client = builder
            .with_bucket_name(name)
            .with_region(&region)
            .with_client_options(http_options.clone())
            .build();
        Ok(Self {
            client: client.map_err(|error| io::Error::other(hide(&secrets, error.to_string())))?,
            name: name.into(),
            root: format!("s3://{name}"),
            server: endpoint.unwrap_or_else(|| format!("S3 in {region}")),
            retries: retry.max_retries,
            region,
            secrets,
            http_options,
            http: OnceLock::new(),
        })
    }

    /// The outcome of a request, with a failure in our words.
    pub async fn explained<T>(
        &self,
        request: impl Future<Output = object_store::Result<T>>,
    ) -> io::Result<T> {
        request.await.map_err(|error| self.explain(&error))
    }

    fn explain(&self, error: &object_store::Error) -> io::Error {
        use object_store::Error::{NotFound, PermissionDenied, Unauthenticated};
        let causes =
            || std::iter::successors(Some(error as &(dyn Error + 'static)), |cause| (*cause).source());
        let (whole, server) = (error.to_string(), &self.server);
        let said = refusal(&whole);
        let (kind, message) = match error {
            _ if whole.contains("NoSuchBucket") => {
                (ErrorKind::Other, format!("{server} has no bucket {}; check its name", self.name))
            }
            NotFound { .. } => (ErrorKind::NotFound, said.unwrap_or("it does not exist".into())),
            PermissionDenied { .. } | Unauthenticated { .. } => {
                let said = said.unwrap_or("access denied".into());
                (ErrorKind::PermissionDenied, format!("{server} refused these credentials ({said})"))
            }
            _ if whole.contains("/latest/api/token") || whole.contains("/latest/meta-data") => (
                UNREACHABLE,
                format!("there are no credentials, and this machine has no role; {NO_CREDENTIALS}"),
            ),
            _ if causes().any(|cause| cause.is::<HttpError>()) => {
                let cause = causes().last().unwrap_or(error);
                (
                    UNREACHABLE,
                    format!("no answer from {server} ({cause}); check that it runs, and the endpoint"),
                )
            }
            _ if whole.contains("configured region") => {
                (ErrorKind::Other, format!("the bucket is not in {}; set AWS_REGION", self.region))
            }
            _ => (ErrorKind::Other, said.map_or(whole, |said| format!("{server} answered {said}"))),
        };
        io::Error::new(kind, hide(&self.secrets, message))
    }

    /// Sends a `PUT` without a body, and returns the answer.
    pub async fn put(&self, key: &Key, query: &str, headers: &[(&str, &str)]) -> io::Result<String> {
        let mut url =
            self.explained(self.client.signed_url(Method::PUT, key, Duration::from_secs(1))).await?;
        // It was signed only because nothing else tells an object's address.
        url.set_query(Some(query));
        let request = http::Request::put(url.as_str()).header("content-length", 0);
        let request = headers.iter().fold(request, |request, (name, value)| request.header(*name, *value));
        let mut request = request.body(HttpRequestBody::empty()).map_err(io::Error::other)?;
        let send = async {
            let credential = self.client.credentials().get_credential().await?;
            AwsAuthorizer::new(&credential, "s3", &self.region).try_authorize(&mut request, None)?;
            let client = match self.http.get() {
                Some(client) => client,
                None => ReqwestConnector::default()
                    .connect(&self.http_options)
                    .map(|new| self.http.get_or_init(|| new))?,
            };
            let failure = |source| object_store::Error::Generic { store: "S3", source };
            let answer = client.execute(request).await.map_err(|error| failure(error.into()))?;
            let status = answer.status();
            let body = answer.into_body().bytes().await.map_err(|error| failure(error.into()))?;
            let body = String::from_utf8_lossy(&body).into_owned();
            // A copy can fail after its status has been sent.
            if status.is_success() && refusal(&body).is_none() {
                Ok(body)
            } else {
                Err(failure(format!("{status} {body}").into()))
            }
        };
        self.explained(send).await
    }
}

/// The text of the first element `name` in an answer.
pub fn element<'a>(xml: &'a str, name: &str) -> Option<&'a str> {
    Some(xml.split_once(&format!("<{name}>"))?.1.split_once('<')?.0)
}

/// What a server said of a failure. The rest of its answer may repeat the request, with its token.
fn refusal(text: &str) -> Option<String> {
    Some(format!("{}: {}", element(text, "Code")?, element(text, "Message").unwrap_or_default()))
}

fn hide(secrets: &[String], message: String) -> String {
    // A token that is traded for keys travels in a query.
    let without_query = |word: &str| {
        if word.contains("://") { word.split('?').next() } else { None }.unwrap_or(word).to_owned()
    };
    let message = message.split(' ').map(without_query).collect::<Vec<_>>().join(" ");
    secrets.iter().fold(message, |message, secret| message.replace(secret, "[hidden]"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_message_keeps_nothing_that_a_server_repeats() {
        let answer =
            "403 <Error><Code>Denied</Code><Message>KEY is bad</Message><Request>TOKEN</Request></Error>";
        assert_eq!(hide(&["KEY".into()], refusal(answer).unwrap()), "Denied: [hidden] is bad");
        assert_eq!(
            hide(&[], "POST http://127.0.0.1/?Token=TOKEN failed".into()),
            "POST http://127.0.0.1/ failed"
        );
    }
}
