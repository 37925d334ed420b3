//! Where the shared key comes from: `RDMALENS_KEY`, or a file that is made on first use.

use std::fs::{self, DirBuilder};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::{Path, PathBuf};

use model::Fault;
use protocol::Key;

const VARIABLE: &str = "RDMALENS_KEY";
const MAX_FILE_BYTES: u64 = 4096;

/// Returns the user's key, and the name of its source for messages: the variable, or the file.
pub fn load() -> Result<(Key, String), Fault> {
    let loaded = match std::env::var_os(VARIABLE) {
        Some(value) => from_text(value.as_encoded_bytes(), VARIABLE.to_owned()),
        None => from_file(&file()?),
    };
    loaded.inspect(|(_, source)| log::debug!("using the key from {source}"))
}

/// Whether there is a key already, so that [`load`] would not make a new one.
pub fn exists() -> bool {
    std::env::var_os(VARIABLE).is_some() || file().is_ok_and(|path| path.exists())
}

/// A new secret, as 64 hexadecimal digits.
pub(crate) fn random_text() -> String {
    measure::random::<32>().map(|byte| format!("{byte:02x}")).concat()
}

fn unusable(reason: String) -> Fault {
    Fault::KeyUnusable { reason }
}

fn file() -> Result<PathBuf, Fault> {
    let configured =
        std::env::var_os("XDG_CONFIG_HOME").map(PathBuf::from).filter(|p| p.is_absolute());
    let folder = configured.or_else(|| Some(std::env::home_dir()?.join(".config")));
    let folder =
        folder.ok_or_else(|| unusable("there is no home folder to keep a key in".into()))?;
    Ok(folder.join("rdmalens/key"))
}

/// Drops the white space around the text, so that a file and its pasted contents are the same key.
pub(crate) fn from_text(text: &[u8], from: String) -> Result<(Key, String), Fault> {
    match text.trim_ascii() {
        [] => Err(unusable(format!("the key in {from} is empty"))),
        secret => Ok((Key::new(secret), from)),
    }
}

fn from_file(path: &Path) -> Result<(Key, String), Fault> {
    let name = path.display().to_string();
    let failed = |doing: &str, error: io::Error| match model::fault::errno(&error) {
        model::fault::errno::EMFILE => Fault::call("opening the key file", error),
        _ => unusable(format!("cannot {doing} the key file {name}: {error}")),
    };
    if fs::metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound) {
        log::debug!("making the key file {name}");
        create(path).map_err(|error| failed("make", error))?;
    }
    let metadata = fs::metadata(path).map_err(|error| failed("read", error))?;
    if !metadata.is_file() || metadata.len() > MAX_FILE_BYTES {
        let reason = format!("{name} is not a key file: a key is one line of at most 4 KiB");
        return Err(unusable(reason));
    }
    if metadata.permissions().mode() & 0o077 != 0 {
        let word = model::shell::word(&name);
        return Err(unusable(format!("others may use the key file; run: chmod 600 {word}")));
    }
    let text = fs::read(path).map_err(|error| failed("read", error))?;
    from_text(input::text(&text).as_bytes(), name)
}

/// Many nodes that share a home folder may try this at once. One must win, and all must read its
/// key. We use a hard link, since that is atomic on NFS too.
fn create(path: &Path) -> io::Result<()> {
    let folder = path.parent().unwrap_or(Path::new("."));
    DirBuilder::new().recursive(true).mode(0o700).create(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{}", random_text())?;
    draft.as_file().sync_all()?;
    // NFS may report an error for a link that it did make, so we look for the file.
    fs::hard_link(draft.path(), path)
        .or_else(|error| if path.exists() { Ok(()) } else { Err(error) })
}

#[cfg(test)]
mod tests {
    use model::Role;
    use protocol::handshake::{Greeting, Handshake};

    use super::*;

    fn fingerprint((key, _): (Key, String)) -> [u8; 32] {
        let greeting = Greeting::of_client([0; 32]);
        Handshake::new(key, &greeting, &greeting).proof(Role::Client)
    }

    #[test]
    fn many_first_uses_at_once_agree_on_one_private_key() {
        let home = tempfile::tempdir().unwrap();
        let path = home.path().join("rdmalens/key");
        let keys: Vec<_> = std::thread::scope(|scope| {
            let users: Vec<_> =
                (0..16).map(|_| scope.spawn(|| from_file(&path).unwrap())).collect();
            users.into_iter().map(|user| fingerprint(user.join().unwrap())).collect()
        });
        assert!(keys.iter().all(|key| *key == keys[0]));
        assert_eq!(fs::metadata(&path).unwrap().permissions().mode() & 0o777, 0o600);
        assert_eq!(fs::read_dir(path.parent().unwrap()).unwrap().count(), 1);
        let pasted = format!("{}\r\n", fs::read_to_string(&path).unwrap().trim());
        assert_eq!(fingerprint(from_text(pasted.as_bytes(), String::new()).unwrap()), keys[0]);
    }

    #[test]
    fn an_empty_or_exposed_key_is_refused() {
        let file = tempfile::NamedTempFile::new().unwrap();
        assert!(from_file(file.path()).unwrap_err().to_string().contains("is empty"));
        fs::set_permissions(&file, fs::Permissions::from_mode(0o644)).unwrap();
        assert!(from_file(file.path()).unwrap_err().to_string().contains("chmod 600"));
    }
}
