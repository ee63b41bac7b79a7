//! What the environment and a job's properties say of one bucket.

use std::collections::HashMap;
use std::io;

use object_store::RetryConfig;
use object_store::aws::AmazonS3ConfigKey as Setting;

use crate::Options;

/// Hadoop's properties, after `fs.s3a.` or `fs.s3a.bucket.NAME.`, and what they set.
const PROPERTIES: [(&str, Setting); 5] = [
    ("access.key", Setting::AccessKeyId),
    ("secret.key", Setting::SecretAccessKey),
    ("session.token", Setting::Token),
    ("endpoint", Setting::S3Endpoint),
    ("endpoint.region", Setting::Region),
];
const KEYS: [Setting; 3] = [Setting::AccessKeyId, Setting::SecretAccessKey, Setting::Token];
/// Each of these says where credentials are, or that none are needed.
const SOURCES: [Setting; 6] = [
    Setting::AccessKeyId,
    Setting::SecretAccessKey,
    Setting::WebIdentityTokenFile,
    Setting::ContainerCredentialsRelativeUri,
    Setting::ContainerCredentialsFullUri,
    Setting::SkipSignature,
];
pub const NO_CREDENTIALS: &str =
    "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or AWS_SKIP_SIGNATURE=true for a public bucket";

/// Settings that have been checked.
pub struct Settings {
    pub region: String,
    /// A URL, unless the server is Amazon's.
    pub endpoint: Option<String>,
    pub retry: RetryConfig,
    /// The keys and the token, which no message may hold.
    pub secrets: Vec<String>,
    /// All but the region and the endpoint.
    pub others: HashMap<Setting, String>,
}

impl Settings {
    pub fn new(bucket: &str, options: &Options) -> io::Result<Self> {
        let mut others = gather(bucket, options);
        let mut either = |first, second| others.remove(&first).or(others.remove(&second));
        let region = either(Setting::Region, Setting::DefaultRegion).unwrap_or("us-east-1".into());
        let endpoint = either(Setting::S3Endpoint, Setting::Endpoint);
        let endpoint = endpoint.map(|endpoint| endpoint_url(endpoint, options)).transpose()?;
        if !bucket.bytes().all(|byte| byte.is_ascii_alphanumeric() || b".-_".contains(&byte)) {
            return Err(io::Error::other(
                "a bucket's name has only letters, digits, dots and dashes, and no wildcard",
            ));
        }
        let secrets = secrets(&others, endpoint.is_some())?;
        refuse_encryption(bucket, options)?;
        let mut retry = RetryConfig::default();
        if let Some(limit) = options.get("fs.s3a.retry.limit") {
            retry.max_retries =
                limit.parse().map_err(|_| io::Error::other("fs.s3a.retry.limit must be a whole number"))?;
        }
        Ok(Self { region, endpoint, retry, secrets, others })
    }
}

/// The `AWS_` variables, with the job's properties over them.
fn gather(bucket: &str, options: &Options) -> HashMap<Setting, String> {
    let variable = |(name, value): (std::ffi::OsString, std::ffi::OsString)| {
        let name = name.to_str().filter(|name| name.starts_with("AWS_") && !value.is_empty())?;
        Some((name.to_ascii_lowercase().parse().ok()?, value.into_string().ok()?))
    };
    let mut settings: HashMap<Setting, String> = std::env::vars_os().filter_map(variable).collect();
    for prefix in ["fs.s3a.".into(), format!("fs.s3a.bucket.{bucket}.")] {
        let get = |name| options.get(&format!("{prefix}{name}"));
        // A key must not be paired with another's secret or token.
        if get("access.key").is_some() {
            settings.retain(|setting, _| !KEYS.contains(setting));
        }
        settings.extend(PROPERTIES.iter().filter_map(|(name, setting)| Some((*setting, get(name)?.into()))));
    }
    settings
}

fn endpoint_url(endpoint: String, options: &Options) -> io::Result<String> {
    let is_plain = options.get("fs.s3a.connection.ssl.enabled") == Some("false");
    let scheme = if is_plain { "http" } else { "https" };
    let url = if endpoint.contains("://") { endpoint } else { format!("{scheme}://{endpoint}") };
    if url.contains('@') || url.parse::<http::Uri>().is_err() {
        return Err(io::Error::other(
            "the endpoint must be a URL without credentials, such as http://host:9000",
        ));
    }
    Ok(url)
}

/// The keys and token that are set. It fails if there is no way at all to get credentials.
fn secrets(settings: &HashMap<Setting, String>, has_endpoint: bool) -> io::Result<Vec<String>> {
    // A machine's own role is no use at another's server, unless the user says so.
    let may_ask_machine = std::env::var("AWS_EC2_METADATA_DISABLED")
        .map_or(!has_endpoint, |disabled| !disabled.eq_ignore_ascii_case("true"));
    if !may_ask_machine && !SOURCES.iter().any(|source| settings.contains_key(source)) {
        return Err(io::Error::other(format!("there are no credentials; {NO_CREDENTIALS}")));
    }
    let secrets: Vec<String> = KEYS.iter().filter_map(|key| settings.get(key).cloned()).collect();
    if secrets.iter().any(|secret| !secret.bytes().all(|byte| byte.is_ascii_graphic())) {
        return Err(io::Error::other("a key or token has a space or an unusual character; copy it again"));
    }
    Ok(secrets)
}

/// Ignoring Hadoop's properties for encryption would store the result without it.
fn refuse_encryption(bucket: &str, options: &Options) -> io::Result<()> {
    let wants_encryption = |key: &&String| {
        key.starts_with("fs.s3a.")
            && key.ends_with("algorithm")
            && key.contains("encryption")
            && options.get(key).is_some()
            && (!key.starts_with("fs.s3a.bucket.") || key.starts_with(&format!("fs.s3a.bucket.{bucket}.")))
    };
    match options.properties.keys().find(wants_encryption) {
        Some(key) => Err(io::Error::other(format!(
            "{key} is not honoured; unset it, and set AWS_SERVER_SIDE_ENCRYPTION"
        ))),
        None => Ok(()),
    }
}
