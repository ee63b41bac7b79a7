//! What the client's errors mean, and which are worth another try.

use std::io::{self, ErrorKind};

use hdfs_native::HdfsError;

use crate::network::link::UNREACHABLE;

/// The Java exception that a NameNode answered with, without its package, and its message.
fn exception(error: &HdfsError) -> Option<(&str, &str)> {
    let (HdfsError::RPCError(class, message) | HdfsError::FatalRPCError(class, message)) = error else {
        return None;
    };
    Some((class.rsplit('.').next()?, message))
}

/// Whether the client has tried every NameNode as often as it may.
fn is_given_up(error: &HdfsError) -> bool {
    use ErrorKind::{ConnectionRefused, HostUnreachable, NetworkUnreachable, Other};
    match error {
        // A name that is not known has a kind that cannot be named.
        HdfsError::IOError(cause) => {
            matches!(cause.kind(), ConnectionRefused | HostUnreachable | NetworkUnreachable)
                || cause.kind() != Other && cause.to_string().contains("lookup")
        }
        _ => matches!(exception(error), Some(("StandbyException", _))),
    }
}

/// Whether the same step may well succeed a little later.
pub fn may_pass(error: &HdfsError) -> bool {
    use HdfsError::{BlocksNotFound, DataTransferError, IOError, OperationFailed};
    let passing = [
        "RetriableException",
        "SafeModeException",
        "NotReplicatedYetException",
        "RecoveryInProgressException",
    ];
    !is_given_up(error)
        && (matches!(error, IOError(_) | DataTransferError(_) | OperationFailed(_) | BlocksNotFound(_))
            || exception(error).is_some_and(|(name, _)| passing.contains(&name)))
}

/// A failure at the NameNodes at `addresses`, in our words.
pub fn explain(error: &HdfsError, addresses: &str) -> io::Error {
    // What follows the first line is a stack trace.
    let whole = exception(error).map_or_else(|| error.to_string(), |(_, message)| message.into());
    let cause = whole.lines().next().unwrap_or_default();
    let kind = match (error, exception(error).map(|(name, _)| name)) {
        _ if is_given_up(error) || matches!(error, HdfsError::IOError(_)) => {
            let advice = "check that HDFS runs there, or the dfs.* properties if that is a name service";
            return io::Error::new(UNREACHABLE, format!("no answer from {addresses} ({cause}); {advice}"));
        }
        (HdfsError::FileNotFound(_), _) => {
            return io::Error::new(ErrorKind::NotFound, "it does not exist");
        }
        (HdfsError::AlreadyExists(_), _) => ErrorKind::AlreadyExists,
        (_, Some("ParentNotDirectoryException")) => ErrorKind::NotADirectory,
        // This is how a NameNode answers a look below a file.
        (HdfsError::PermissionDenied(_), _) if cause.contains("is not a directory") => {
            ErrorKind::NotADirectory
        }
        (HdfsError::PermissionDenied(_), _) => ErrorKind::PermissionDenied,
        (_, Some(name)) if name.ends_with("QuotaExceededException") => ErrorKind::QuotaExceeded,
        _ => ErrorKind::Other,
    };
    io::Error::new(kind, cause)
}
