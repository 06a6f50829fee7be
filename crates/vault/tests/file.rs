#![allow(clippy::unwrap_used)]

use std::{fs, path::PathBuf};

use data_encoding::BASE64;
use sealpoint_crypto::{Hex, Secret, sha256};
use sealpoint_types::Protocol;
use sealpoint_vault::{
    Binding, Change, CredentialSecret, Edit, Error, Key, KeyInfo, PerCall, Result, Rotation, SealedVault,
    Slot, SshHost, UnlockMethod, Vault,
};
use serde_json::{Value, json};
use tempfile::TempDir;

const PASSPHRASE: &str = "plum orchard lantern seventy caf\u{e9}";

/// A saved vault with the keys `api`, `ssh` and `other-ssh`, and the host `web`.
struct Fixture {
    vault: Vault,
    recovery_key: Secret,
    path: PathBuf,
    _directory: TempDir,
}

impl Fixture {
    fn new() -> Self {
        let directory = TempDir::new().unwrap();
        let path = directory.path().join("vault");
        let (vault, recovery_key) = Vault::create(&path, &Secret::new(PASSPHRASE)).unwrap();
        let mut fixture = Self { vault, recovery_key, path, _directory: directory };
        for name in ["api", "ssh", "other-ssh"] {
            fixture.apply_change(Change::AddKey(create_key(name))).unwrap();
        }
        let host = SshHost {
            alias: "web".into(),
            user: "deploy".into(),
            host: "web.test".into(),
            port: 22,
            key: "ssh".into(),
            host_keys: vec!["SHA256:old".into()],
            host_cas: Vec::new(),
            jump: None,
        };
        fixture.apply_change(Change::AddHost(host)).unwrap();
        fixture
    }

    fn apply_change(&mut self, change: Change) -> Result<()> {
        self.vault = self.vault.with_changes(vec![change], |_| Ok(()))?.0;
        self.vault.save(&self.path)
    }

    fn api_key(&self) -> Key {
        self.vault.contents.key("api").unwrap().clone()
    }

    /// Opens the file as another version of `sp` could have written it: edited, encrypted and signed again.
    fn open_rewritten(&self, rewrite: impl FnOnce(&mut Value, &mut Value)) -> Result<Vault> {
        let text = fs::read_to_string(&self.path).unwrap();
        let mut envelope: Value = serde_json::from_str(text.lines().nth(1).unwrap()).unwrap();
        let salt: Hex<32> = envelope["salt"].as_str().unwrap().parse().unwrap();
        let contents_key = self.vault.data_key().derive_key("sealpoint v1 contents", &salt.0);
        let ciphertext = BASE64.decode(envelope["contents"].as_str().unwrap().as_bytes()).unwrap();
        let mut contents = contents_key.clone().open_once(&ciphertext).unwrap();
        rewrite(&mut envelope, &mut contents);
        envelope["contents"] = BASE64.encode(&contents_key.seal_once(&contents)).into();
        let signed_text = format!("sealpoint vault 2\n{envelope}\n");
        let signature =
            self.vault.contents.root.sign("sealpoint v1 vault", &sha256(&[signed_text.as_bytes()]).0);
        SealedVault::parse(format!("{signed_text}{signature}\n").as_bytes())?.open(&self.recovery_key)
    }
}

fn create_key(name: &str) -> Key {
    let info = KeyInfo {
        bindings: vec![Binding::new("api.test", "bearer", false).unwrap()],
        placeholder: Hex::<8>::random().to_string(),
        protocol: if name.ends_with("ssh") { Protocol::Ssh } else { Protocol::Http },
        ..KeyInfo::new(name)
    };
    let secret = CredentialSecret::default().with_secret("first", Secret::new("old-first"));
    Key { info, secret: secret.with_secret("second", Secret::new("old-second")) }
}

fn create_edit<T: Clone>(base: &T, modify: impl FnOnce(&mut T)) -> Edit<T> {
    let mut edited = base.clone();
    modify(&mut edited);
    Edit { base: base.clone(), edited }
}

fn edit_key(base: &KeyInfo, modify: impl FnOnce(&mut KeyInfo)) -> Change {
    Change::EditKey(Box::new(create_edit(base, modify)))
}

fn rotate_first_field(base: &KeyInfo, value: &str) -> Change {
    let new_fields = CredentialSecret::default().with_secret("first", Secret::new(value));
    Change::RotateKey(Rotation {
        base: base.clone(),
        new_fields,
        removed_fields: Vec::new(),
        ssh_public: None,
    })
}

#[test]
fn any_flipped_bit_fails_before_a_passphrase_is_tried() {
    let bytes = fs::read(&Fixture::new().path).unwrap();
    for offset in (0..bytes.len() - 1).filter(|offset| *offset < 1500 || offset % 16 == 0) {
        let mut damaged = bytes.clone();
        damaged[offset] ^= 1;
        let error = SealedVault::parse(&damaged).err();
        assert!(matches!(error, Some(Error::Damaged(_) | Error::UnsupportedVersion(3))), "byte {offset}");
    }
}

#[test]
fn crlf_line_endings_and_a_decomposed_passphrase_are_accepted() {
    let text = fs::read_to_string(&Fixture::new().path).unwrap().replace('\n', "\r\n");
    let decomposed = Secret::new(PASSPHRASE.replace('\u{e9}', "e\u{301}"));
    assert_eq!(
        SealedVault::parse(text.as_bytes()).unwrap().open(&decomposed).unwrap().contents.keys.len(),
        3
    );
}

#[test]
fn a_slot_copied_into_another_vault_is_rejected() {
    let (genuine, mut forged) = (Fixture::new(), Fixture::new());
    forged.apply_change(Change::AddSlot(genuine.vault.slots()[1].clone())).unwrap();
    let result = SealedVault::read(&forged.path).unwrap().open(&genuine.recovery_key);
    assert!(matches!(result, Err(Error::Damaged(reason)) if reason.contains("forgery")));
}

#[test]
fn removing_a_slot_replaces_the_data_key_and_the_log_key() {
    let mut fixture = Fixture::new();
    let old = fixture.vault.clone();
    let (slot, new_recovery_key) = Slot::generate_recovery(old.root());
    fixture.apply_change(Change::AddSlot(slot)).unwrap();
    fixture.apply_change(Change::RemoveSlot(old.slots()[1].id)).unwrap();

    let sealed = SealedVault::read(&fixture.path).unwrap();
    assert!(matches!(sealed.open(&fixture.recovery_key), Err(Error::WrongSecret)));
    assert!(sealed.open_with_data_key(old.data_key().clone()).is_err());
    assert_ne!(
        sealed.open(&new_recovery_key).unwrap().contents.log_recipient(),
        old.contents.log_recipient()
    );
    sealed.open(&Secret::new(PASSPHRASE)).unwrap();
}

#[test]
fn a_missing_feature_is_named_even_if_it_adds_fields() {
    let result = Fixture::new().open_rewritten(|envelope, contents| {
        envelope["required_features"] = json!(["time-travel"]);
        (envelope["epoch"], contents["epoch"]) = (json!(1), json!(1));
    });
    assert!(matches!(result, Err(Error::UnsupportedFeature(name)) if name == "time-travel"));
}

#[test]
fn an_unknown_field_is_refused_at_every_level() {
    let fixture = Fixture::new();
    fixture.open_rewritten(|_, _| {}).unwrap();
    for pointer in ["", "/slots/0", "/slots/0/cost", "/slots/1"] {
        let result =
            fixture.open_rewritten(|envelope, _| envelope.pointer_mut(pointer).unwrap()["new"] = json!(1));
        assert!(matches!(result, Err(Error::UnknownData(_))), "envelope {pointer}");
    }
    for pointer in ["", "/settings", "/settings/auto_lock", "/keys/0", "/keys/0/bindings/0", "/hosts/0"] {
        let result =
            fixture.open_rewritten(|_, contents| contents.pointer_mut(pointer).unwrap()["new"] = json!(1));
        assert!(matches!(result, Err(Error::UnknownData(_))), "contents {pointer}");
    }
}

#[test]
fn a_key_of_an_unknown_scheme_survives_a_save() {
    let fixture = Fixture::new();
    let mut vault = fixture
        .open_rewritten(|_, contents| {
            let key = &mut contents["keys"][0];
            key["bindings"][0]["auth"] = json!("future:parameter");
            (key["options"], key["identifiers"]) =
                (json!({"a": "x", "b": ["y"], "c": true}), json!({"id": "z"}));
        })
        .unwrap();
    vault.save(&fixture.path).unwrap();
    let reopened = SealedVault::read(&fixture.path).unwrap().open(&fixture.recovery_key).unwrap();
    let (expected, actual) = (&vault.contents.keys[0], &reopened.contents.keys[0]);
    assert_eq!((&actual.info, &actual.secret), (&expected.info, &expected.secret));
    assert_eq!((actual.info.auth(), actual.info.options.len()), ("future:parameter", 3));
    assert!(actual.secret.is_identifier("id"));
}

#[test]
fn hardware_slot_keys_derive_from_the_version_1_json() {
    let zeros = "0".repeat(64);
    let passkey =
        UnlockMethod::Passkey { name: "n".into(), credential: json!({"b": 1, "a": 2}), salt: Hex::ZERO };
    let stanzas = vec![(vec!["t".into()], "b".into())];
    let plugin = UnlockMethod::Plugin { path: "/p".into(), sha256: Hex::ZERO, identity: "i".into(), stanzas };
    for (method, json) in [
        (
            passkey,
            format!(r#"{{"kind":"passkey","name":"n","credential":{{"b":1,"a":2}},"salt":"{zeros}"}}"#),
        ),
        (
            plugin,
            format!(
                r#"{{"kind":"plugin","path":"/p","sha256":"{zeros}","identity":"i","stanzas":[[["t"],"b"]]}}"#
            ),
        ),
    ] {
        let expected =
            sealpoint_crypto::SymmetricKey::from_bytes(sha256(&[b"sealpoint v1 hardware\0output"]).0)
                .derive_key("sealpoint v1 hardware slot", json.as_bytes());
        assert_eq!(json!(method.derive_hardware_key(b"output")), json!(expected));
    }
}

#[test]
fn concurrent_changes_to_different_fields_are_merged() {
    let mut fixture = Fixture::new();
    let base = fixture.api_key().info;
    fixture.apply_change(edit_key(&base, |key| key.read_only = true)).unwrap();
    fixture.apply_change(rotate_first_field(&base, "new-first")).unwrap();
    fixture.apply_change(edit_key(&base, |key| key.env = vec!["NEW".into()])).unwrap();
    let Key { info, secret } = fixture.api_key();
    assert_eq!(info, KeyInfo { read_only: true, env: vec!["NEW".into()], rotation_count: 1, ..base });
    assert_eq!(secret.secrets().map(Secret::expose).collect::<Vec<_>>(), ["new-first", "old-second"]);
}

#[test]
fn concurrent_changes_to_one_field_conflict() {
    let mut fixture = Fixture::new();
    let base = fixture.api_key().info;
    fixture.apply_change(edit_key(&base, |key| key.per_call = PerCall::Always)).unwrap();
    let result = fixture.apply_change(edit_key(&base, |key| key.per_call = PerCall::Writes));
    assert!(matches!(result, Err(Error::Conflict { field: "per-call", .. })));
    fixture.apply_change(rotate_first_field(&base, "new-first")).unwrap();
    let result = fixture.apply_change(rotate_first_field(&base, "newer-first"));
    assert!(matches!(result, Err(Error::Conflict { field: "value", .. })));
}

#[test]
fn a_change_does_not_apply_to_a_later_key_of_the_same_name() {
    let mut fixture = Fixture::new();
    let base = fixture.api_key().info;
    fixture.apply_change(Change::RemoveKey("api".into())).unwrap();
    fixture.apply_change(Change::AddKey(create_key("api"))).unwrap();
    for change in [edit_key(&base, |key| key.read_only = true), rotate_first_field(&base, "new-first")] {
        assert!(matches!(fixture.apply_change(change), Err(Error::Conflict { .. })));
    }
}

#[test]
fn a_repin_merges_with_a_new_key_and_conflicts_with_a_new_address() {
    let mut fixture = Fixture::new();
    let base = fixture.vault.contents.hosts[0].clone();
    let edit_host = |modify: fn(&mut SshHost)| Change::EditHost(create_edit(&base, modify));
    fixture.apply_change(edit_host(|host| host.key = "other-ssh".into())).unwrap();
    fixture.apply_change(edit_host(|host| host.host_keys = vec!["SHA256:new".into()])).unwrap();
    let result = fixture.apply_change(edit_host(|host| host.port = 2222));
    assert!(matches!(result, Err(Error::Conflict { field: "address or pins", .. })));
    let expected = SshHost { key: "other-ssh".into(), host_keys: vec!["SHA256:new".into()], ..base };
    assert_eq!(fixture.vault.contents.hosts, [expected]);
}
