//! Which NameNodes an authority stands for.

use std::collections::BTreeMap;
use std::io;

use crate::Options;

const USUAL_PORT: u16 = 8020;
const FAILOVER_ATTEMPTS: &str = "dfs.client.failover.max.attempts";

pub struct Address {
    /// The URI of the file system, spelled one way.
    pub root: String,
    /// The NameNodes' addresses, for messages.
    pub name_nodes: String,
    /// The job's properties as the client needs them.
    pub properties: BTreeMap<String, String>,
}

impl Address {
    pub fn new(authority: &str, options: &Options) -> io::Result<Self> {
        let mut properties = options.properties.clone();
        properties.values_mut().for_each(|value| *value = value.trim().into());
        if let Some(addresses) = name_nodes(authority, options)? {
            // The client takes spaces in this list for part of the names.
            let ids = properties.entry(format!("dfs.ha.namenodes.{authority}"));
            ids.and_modify(|ids| ids.retain(|char| !char.is_whitespace()));
            return Ok(Self {
                root: format!("hdfs://{authority}"),
                name_nodes: addresses.join(" and "),
                properties,
            });
        }
        // With nobody to fail over to, the usual 15 attempts would take minutes to report a typo.
        properties.entry(FAILOVER_ATTEMPTS.into()).or_insert("3".into());
        let named = options.get(&format!("dfs.namenode.rpc-address.{authority}")).unwrap_or(authority);
        let has_port = named.contains(':') && !named.ends_with(']');
        let address = if has_port { named.into() } else { format!("{named}:{USUAL_PORT}") };
        Ok(Self { root: format!("hdfs://{address}"), name_nodes: address, properties })
    }
}

/// The addresses of the NameNodes if `name` is a name service.
fn name_nodes<'a>(name: &str, options: &'a Options) -> io::Result<Option<Vec<&'a str>>> {
    let items = |key: &str| {
        options.get(key).map(|list| list.split(',').map(str::trim).filter(|item| !item.is_empty()))
    };
    let missing = |key: &str| io::Error::other(format!("{name} is a name service, but {key} is not set"));
    let (ids_key, address_key) =
        (format!("dfs.ha.namenodes.{name}"), format!("dfs.namenode.rpc-address.{name}"));
    let Some(ids) = items(&ids_key) else {
        let is_service = items("dfs.nameservices").is_some_and(|mut names| names.any(|other| other == name));
        return if is_service && options.get(&address_key).is_none() {
            Err(missing(&ids_key))
        } else {
            Ok(None)
        };
    };
    let address = |id| format!("{address_key}.{id}");
    ids.map(address)
        .map(|key| options.get(&key).ok_or_else(|| missing(&key)))
        .collect::<Result<_, _>>()
        .map(Some)
}
