//! Telling a URI from a plain path.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

/// The schemes that are URIs with any number of slashes, as `Path::parent` and Hadoop leave them.
const KNOWN_SCHEMES: [&str; 4] = ["file", "hdfs", "s3", "s3a"];

/// A path with a scheme. As in Hadoop, `%`, `?` and `#` are ordinary characters in it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Uri<'a> {
    /// In lower case.
    pub scheme: String,
    /// The bucket, host or name service, which may be empty.
    pub authority: &'a str,
    /// The absolute path on that file system.
    pub path: &'a Path,
}

impl<'a> Uri<'a> {
    /// The parts of `path`, unless it is a plain one.
    pub fn parse(path: &'a Path) -> Option<Self> {
        let text = path.as_os_str().as_bytes();
        let end = text.iter().position(|byte| !byte.is_ascii_alphanumeric() && !b"+-.".contains(byte))?;
        let rest = text[end..].strip_prefix(b":").filter(|_| text[0].is_ascii_alphabetic())?;
        let scheme = String::from_utf8_lossy(&text[..end]).to_ascii_lowercase();
        let (authority, path) = match rest {
            [b'/', b'/', rest @ ..] => {
                rest.split_at(rest.iter().position(|byte| *byte == b'/').unwrap_or(rest.len()))
            }
            [] | [b'/', ..] if KNOWN_SCHEMES.contains(&&*scheme) => (&[][..], rest),
            _ => return None,
        };
        let path = Path::new(OsStr::from_bytes(if path.is_empty() { b"/" } else { path }));
        Some(Self { scheme, authority: str::from_utf8(authority).unwrap_or("\u{fffd}"), path })
    }

    /// Whether it is a `file:` URI of this machine.
    pub fn is_local(&self) -> bool {
        self.scheme == "file" && matches!(self.authority, "" | "localhost")
    }

    /// Whether it may hold a password, and so must never be shown.
    pub fn has_credentials(&self) -> bool {
        // A secret key may have a slash, which hides the `@` that follows it.
        let has_no_port =
            |(_, port): (_, &str)| self.scheme.starts_with("s3") || port.parse::<u16>().is_err();
        self.authority.contains('@')
            || !self.authority.ends_with(']') && self.authority.rsplit_once(':').is_some_and(has_no_port)
    }

    /// What a message may show of `whole`, from which this was parsed.
    pub fn shown(&self, whole: &Path) -> String {
        if self.has_credentials() { format!("{}://...", self.scheme) } else { whole.display().to_string() }
    }
}

/// The `file:` URI of a plain path, which stays on this machine whatever a job's `fs.defaultFS` is.
pub fn file_uri(path: &Path) -> PathBuf {
    let mut uri = std::ffi::OsString::from("file:");
    uri.push(std::path::absolute(path).unwrap_or(path.into()));
    uri.into()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parts(text: &str) -> Option<(String, &str, &str)> {
        Uri::parse(Path::new(text)).map(|uri| (uri.scheme, uri.authority, uri.path.to_str().unwrap()))
    }

    #[test]
    fn a_scheme_needs_two_slashes_unless_it_is_known() {
        assert_eq!(parts("S3A://bucket/a%20b/*"), Some(("s3a".into(), "bucket", "/a%20b/*")));
        assert_eq!(parts("hdfs://host:8020"), Some(("hdfs".into(), "host:8020", "/")));
        assert_eq!(parts("gs://bucket/a"), Some(("gs".into(), "bucket", "/a")));
        assert_eq!(parts("hdfs:/a"), parts("hdfs:///a"));
        for plain in ["", "a", "/a", "log-12:30", "day:/a", "./s3://a", "://a", "s3:a"] {
            assert_eq!(parts(plain), None, "{plain}");
        }
    }

    #[test]
    fn credentials_are_told_from_ports() {
        let has = |text| Uri::parse(Path::new(text)).unwrap().has_credentials();
        assert!(
            ["s3://id:key@b/a", "s3://id:12/key@b/a", "hdfs://me@host/a", "ftp://me:k/y@h"].map(has)
                == [true; 4]
        );
        assert!(["s3://b/me@home", "hdfs://host:8020/a", "hdfs://[::1]/a"].map(has) == [false; 3]);
    }
}
