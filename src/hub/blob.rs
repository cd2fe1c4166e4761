//! A file of a repository, and the checksum that both names its bytes in the cache and verifies them.

use sha1::{Digest, Sha1};
use sha2::Sha256;

pub(super) struct RemoteFile {
    pub name: String,
    /// The SHA-256 of a large file, or git's SHA-1 of a small one. It names the blob in the cache.
    pub id: String,
    pub size: u64,
}

pub(super) enum Checksum {
    Git(Sha1),
    Large(Sha256),
}

pub(super) fn is_hash(text: &str) -> bool {
    matches!(text.len(), 40 | 64) && text.bytes().all(|byte| matches!(byte, b'0'..=b'9' | b'a'..=b'f'))
}

impl Checksum {
    pub fn new(file: &RemoteFile) -> Self {
        match file.id.len() {
            40 => Self::Git(Sha1::new_with_prefix(format!("blob {}\0", file.size))),
            _ => Self::Large(Sha256::new()),
        }
    }

    pub fn update(&mut self, bytes: &[u8]) {
        match self {
            Self::Git(hash) => hash.update(bytes),
            Self::Large(hash) => hash.update(bytes),
        }
    }

    pub fn finish(self) -> String {
        let digest = match self {
            Self::Git(hash) => hash.finalize().to_vec(),
            Self::Large(hash) => hash.finalize().to_vec(),
        };
        digest.iter().map(|byte| format!("{byte:02x}")).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn checksums_match_git_hash_object_and_sha256sum() {
        let git = "ce013625030ba8dba906f756967f9e9ca394464a";
        let large = "5891b5b522d5df086d0ff0b110fbd9d21bb4fc7163af34d08286a2e846f6be03";
        for id in [git, large] {
            let mut checksum = Checksum::new(&RemoteFile { name: "a".into(), id: id.into(), size: 6 });
            checksum.update(b"hello\n");
            assert_eq!(checksum.finish(), id);
        }
    }
}
