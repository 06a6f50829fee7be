//! Maps the address of a captured connection back to host names.

use std::{
    collections::HashMap,
    fs,
    net::{IpAddr, Ipv4Addr},
    time::SystemTime,
};

use parking_lot::Mutex;
use sealpoint_http::proxy::parse_origin;

/// Synthetic addresses are `198.19.0.1` and up, in the benchmarking range of RFC 2544.
const FIRST_SYNTHETIC_ADDRESS: u32 = Ipv4Addr::new(198, 19, 0, 1).to_bits();
const MAX_SYNTHETIC_ADDRESSES: usize = 32_000;
const HOSTS_PATH: &str = "/etc/hosts";
/// A blocklist in the hosts file maps many thousands of names to one address.
const MAX_NAMES_PER_ADDRESS: usize = 256;

#[derive(Default)]
pub(super) struct NameTable {
    synthetic: Mutex<SyntheticAddresses>,
    hosts_file: Mutex<HostsFile>,
}

#[derive(Default)]
struct SyntheticAddresses {
    names: Vec<String>,
    indexes_by_name: HashMap<String, usize>,
}

#[derive(Default)]
struct HostsFile {
    modified_at: Option<SystemTime>,
    names_by_address: HashMap<IpAddr, Vec<String>>,
}

impl NameTable {
    /// Returns the address that stands for `name` in this session, or `None` if all are in use.
    pub(super) fn assign_address(&self, name: &str) -> Option<IpAddr> {
        let SyntheticAddresses { names, indexes_by_name } = &mut *self.synthetic.lock();
        if !indexes_by_name.contains_key(name) && names.len() < MAX_SYNTHETIC_ADDRESSES {
            indexes_by_name.insert(name.into(), names.len());
            names.push(name.into());
        }
        Some(Ipv4Addr::from_bits(FIRST_SYNTHETIC_ADDRESS + *indexes_by_name.get(name)? as u32).into())
    }

    pub(super) fn find_assigned_name(&self, address: IpAddr) -> Option<String> {
        let IpAddr::V4(address) = address else { return None };
        let index = address.to_bits().checked_sub(FIRST_SYNTHETIC_ADDRESS)?;
        self.synthetic.lock().names.get(index as usize).cloned()
    }

    /// Returns the names that the hosts file gives `address`. Clients resolve those without a query.
    pub(super) fn find_static_names(&self, address: IpAddr) -> Vec<String> {
        let modified_at = fs::metadata(HOSTS_PATH).and_then(|metadata| metadata.modified()).ok();
        let mut hosts_file = self.hosts_file.lock();
        if hosts_file.modified_at != modified_at {
            let text = fs::read(HOSTS_PATH).unwrap_or_default();
            *hosts_file =
                HostsFile { modified_at, names_by_address: parse_hosts(&String::from_utf8_lossy(&text)) };
        }
        hosts_file.names_by_address.get(&address).cloned().unwrap_or_default()
    }
}

fn parse_hosts(text: &str) -> HashMap<IpAddr, Vec<String>> {
    let mut names_by_address = HashMap::<IpAddr, Vec<String>>::new();
    for line in text.lines() {
        let mut fields = line.split('#').next().unwrap_or_default().split_whitespace();
        let Some(Ok(address)) = fields.next().map(str::parse) else { continue };
        let names = names_by_address.entry(address).or_default();
        let hosts = fields.filter_map(|name| Some(parse_origin(name, false)?.host));
        names.extend(hosts.take(MAX_NAMES_PER_ADDRESS - names.len()));
    }
    names_by_address
}

#[cfg(test)]
mod tests {
    use sealpoint_sandbox::capture::SANDBOX_IPV4;

    use super::*;

    #[test]
    fn assigned_addresses_are_stable_and_never_reused() {
        let table = NameTable::default();
        let assign = |index: usize| table.assign_address(&format!("{index}.example"));
        let addresses: Vec<_> = (0..MAX_SYNTHETIC_ADDRESSES).map(|index| assign(index).unwrap()).collect();
        assert_eq!((assign(7), assign(MAX_SYNTHETIC_ADDRESSES)), (Some(addresses[7]), None));
        assert_eq!(table.find_assigned_name(addresses[7]).as_deref(), Some("7.example"));
        assert_eq!(table.find_assigned_name(SANDBOX_IPV4.into()), None);
    }

    #[test]
    fn parses_hosts_file() {
        let hosts = parse_hosts("# 192.0.2.1 x\n192.0.2.1\tA.example b # c\ninvalid d\n192.0.2.1 e");
        assert_eq!(
            hosts,
            HashMap::from([([192, 0, 2, 1].into(), ["a.example", "b", "e"].map(String::from).into())])
        );
    }
}
