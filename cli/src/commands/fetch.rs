//! `cholla fetch`: a matrix of the SuiteSparse collection, downloaded once into a cache.

mod connector;
mod proxies;

use crate::failure::{Failure, Result};
use crate::interrupt::{self, Heeding};
use crate::progress::Reading;
use crate::report::Report;
use cholla::ErrorKind;
use std::io::{self, BufRead, Seek, Write};
use std::path::{Path, PathBuf};
use std::time::Duration;

/// How long a mirror may stay silent. A large download may take any time in all.
const PATIENCE: Duration = Duration::from_secs(60);

/// Download a matrix of the SuiteSparse collection into a cache, and print its path
#[derive(clap::Args)]
#[command(after_help = "Example:\n  cholla solve \"$(cholla fetch HB/bcsstk14)\"")]
pub struct Fetch {
    /// The matrix, as in HB/bcsstk14
    #[arg(value_name = "GROUP/NAME", value_parser = parse_name)]
    matrix: (String, String),
    /// A server that has the archives as URL/MM/GROUP/NAME.tar.gz
    #[arg(
        long,
        value_name = "URL",
        env = "CHOLLA_MIRROR",
        hide_env_values = true,
        default_value = "https://sparse.tamu.edu"
    )]
    mirror: String,
    /// Where downloads are kept [default: cholla in the user's cache folder]
    #[arg(long, value_name = "FOLDER", env = "CHOLLA_CACHE")]
    cache: Option<PathBuf>,
    /// Look only in the cache
    #[arg(long)]
    offline: bool,
}

/// Both parts go into a path and an address, so they hold nothing that has a meaning in either.
fn parse_name(text: &str) -> Result<(String, String), &'static str> {
    let plain = |part: &str| {
        !part.is_empty()
            && !part.starts_with('.')
            && part.chars().all(|c| c.is_ascii_alphanumeric() || "_-.+".contains(c))
    };
    match text.split_once('/') {
        Some((group, name)) if plain(group) && plain(name) => Ok((group.into(), name.into())),
        _ => Err("expected a group and a name, as in HB/bcsstk14"),
    }
}

/// Not a value parser, because clap would quote a refused address with its password.
fn check_mirror(text: &str) -> Result<&str> {
    match text.parse::<ureq::http::Uri>() {
        Ok(address) if matches!(address.scheme_str(), Some("http" | "https")) => {
            Ok(text.trim_end_matches('/'))
        }
        _ => Err(Failure::usage(
            "--mirror or CHOLLA_MIRROR must be a valid address that starts with https:// or http://",
        )),
    }
}

/// A message without the user and password of `address`. They are taken to reach the last `@`, in
/// case the password has a `/` or an `@` of its own.
fn without_credentials(message: &str, address: &str) -> String {
    match address.split_once("://").and_then(|(_, rest)| rest.rsplit_once('@')) {
        Some((credentials, _)) => message.replace(&format!("{credentials}@"), "***@"),
        None => message.into(),
    }
}

impl Fetch {
    pub fn run(&self) -> Result<Report> {
        let (group, name) = &self.matrix;
        let mirror = check_mirror(&self.mirror)?;
        let cache = self.cache.clone().or_else(|| Some(dirs::cache_dir()?.join("cholla")));
        let cache = cache.ok_or_else(|| {
            Failure::usage("this user has no cache folder: name one with --cache")
        })?;
        let folder = cache.join(group);
        let path = folder.join(format!("{name}.tar.gz"));
        let missing = !path.is_file();
        if missing && self.offline {
            return Err(Failure::new(
                ErrorKind::Io,
                format!("{group}/{name} is not in the cache {}", cache.display()),
            ));
        }
        if missing {
            let address = format!("{mirror}/MM/{group}/{name}.tar.gz");
            download(&address, &folder, &path).map_err(|Failure { kind, message }| {
                Failure::new(kind, without_credentials(&message, &address))
            })?;
        }
        let mut report = Report::default();
        report
            .key("path", path.to_string_lossy())
            .key("downloaded", missing)
            .bare_line(path.display());
        Ok(report)
    }
}

/// The file appears at `path`, in `folder`, only once it is whole and its checksum holds.
fn download(address: &str, folder: &Path, path: &Path) -> Result<()> {
    let unreachable = |reason: String| {
        Failure::new(ErrorKind::Io, format!("cannot download {address}: {reason}"))
    };
    let unwritable = |error| Failure::cannot_write(folder, error);
    std::fs::create_dir_all(folder).map_err(unwritable)?;
    // It has no name, so nothing is left of it however the process ends.
    let mut file = tempfile::tempfile_in(folder).map_err(unwritable)?;

    #[allow(deprecated, reason = "ring has no post-quantum key exchange; the data is public")]
    let cryptography = rustls::crypto::ring::default_provider();
    cryptography.install_default().expect("a process downloads once");
    let settings = ureq::Agent::config_builder()
        .timeout_connect(Some(PATIENCE))
        .timeout_per_read(Some(PATIENCE));
    let body = connector::agent(settings).get(address).call().map_err(|error| match error {
        ureq::Error::StatusCode(404) => {
            unreachable("no such matrix (status 404); letter case matters".into())
        }
        ureq::Error::StatusCode(407) => unreachable(
            "the proxy wants another user and password in its address (status 407)".into(),
        ),
        ureq::Error::Io(error) => unreachable(error.to_string()),
        error => unreachable(error.to_string()),
    })?;
    let body = body.into_body();
    let length = body.content_length();
    // Not `io::copy`, whose error would not tell the network from the disk.
    let mut body = io::BufReader::new(Reading::new("downloading", body.into_reader(), length));
    while let piece @ [_, ..] = body.fill_buf().map_err(|error| unreachable(error.to_string()))? {
        file.write_all(piece).map_err(unwritable)?;
        let written = piece.len();
        body.consume(written);
    }

    file.rewind().map_err(unwritable)?;
    io::copy(&mut flate2::read::MultiGzDecoder::new(&mut file), &mut io::sink()).map_err(
        |error| {
            Failure::new(
                ErrorKind::Malformed,
                format!("{address} is not a gzipped archive: {error}"),
            )
        },
    )?;
    let keep = || {
        let mut named =
            tempfile::Builder::new().make_in(folder, |path| std::fs::File::create_new(path))?;
        file.rewind()?;
        io::copy(&mut file, &mut Heeding(&mut named))?;
        named.as_file().sync_data()?;
        named.persist(path)?;
        Ok(())
    };
    interrupt::deferred(keep).map_err(unwritable)
}
