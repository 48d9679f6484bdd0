//! `cholla fetch`, against a mirror that each test starts on loopback.

use crate::program::{Folder, Outcome, assert_close, figure};
use flate2::{Compression, write::GzEncoder};
use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;
use std::process::Command;
use std::sync::mpsc::{Receiver, channel};

pub struct Mirror {
    pub address: String,
    requests: Receiver<Vec<String>>,
}

impl Mirror {
    /// Gives the `responses` in turn, one to each connection.
    pub fn start(responses: Vec<Vec<u8>>) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = format!("http://{}", listener.local_addr().unwrap());
        let (record, requests) = channel();
        std::thread::spawn(move || {
            for response in responses {
                let (mut stream, _) = listener.accept().unwrap();
                let lines = BufReader::new(&stream).lines().map(Result::unwrap);
                let head: Vec<String> = lines.take_while(|line| !line.is_empty()).collect();
                record.send(head).unwrap();
                stream.write_all(&response).unwrap();
            }
        });
        Self { address, requests }
    }

    /// Gives a small matrix, whatever is asked for, so many times.
    pub fn serving(folder: &Folder, times: usize) -> Self {
        Self::start(vec![response("200 OK", &archive(folder)); times])
    }

    /// Makes this the default mirror of a command and its children, with a cache in its folder.
    pub fn aim<'a>(&self, command: &'a mut Command) -> &'a mut Command {
        without_proxies(command).env("CHOLLA_MIRROR", &self.address).env("CHOLLA_CACHE", "cache")
    }

    fn fetch(&self, folder: &Folder, arguments: &str) -> Outcome {
        Outcome::of(&mut self.command(folder, arguments))
    }

    pub fn command(&self, folder: &Folder, arguments: &str) -> Command {
        let mut command =
            folder.command(&format!("fetch {arguments} --cache cache --mirror {}/", self.address));
        without_proxies(&mut command);
        command
    }

    /// The first line of each request since the last call.
    pub fn requests(&self) -> Vec<String> {
        self.heads().into_iter().map(|mut head| head.remove(0)).collect()
    }

    /// The same with the headers.
    pub fn heads(&self) -> Vec<Vec<String>> {
        self.requests.try_iter().collect()
    }
}

fn without_proxies(command: &mut Command) -> &mut Command {
    for proxy in ["ALL_PROXY", "HTTPS_PROXY", "HTTP_PROXY", "NO_PROXY"] {
        command.env_remove(proxy).env_remove(proxy.to_lowercase());
    }
    command
}

pub fn response(status: &str, body: &[u8]) -> Vec<u8> {
    [
        format!("HTTP/1.1 {status}\r\nContent-Length: {}\r\nConnection: close\r\n\r\n", body.len())
            .as_bytes(),
        body,
    ]
    .concat()
}

/// As the collection packs a matrix: in a folder of its name, beside other files.
pub fn archive(folder: &Folder) -> Vec<u8> {
    let mut archive = tar::Builder::new(GzEncoder::new(Vec::new(), Compression::fast()));
    archive.append_path_with_name(folder.path("b.mtx"), "small/small_b.mtx").unwrap();
    archive.append_path_with_name(folder.path("clean.mtx"), "small/small.mtx").unwrap();
    archive.into_inner().unwrap().finish().unwrap()
}

#[test]
fn downloads_once_and_prints_a_path_that_solves() {
    let folder = Folder::new();
    let moved = response("301 Moved\r\nLocation: /files/small.tar.gz", b"");
    let mirror = Mirror::start(vec![moved, response("200 OK", &archive(&folder))]);
    mirror.fetch(&folder, "Group/small --offline").fails(1, &["Group/small", "cache"]);

    let first = mirror.fetch(&folder, "Group/small");
    let path = first.succeeds().stdout.strip_suffix('\n').unwrap();
    let report = Outcome::of(folder.command("solve --json").arg(path)).json();
    assert_close(figure(&report, "log_det"), 268f64.ln(), 1e-14, "log_det");

    let again = mirror.fetch(&folder, "Group/small --json").json();
    assert_eq!((&again["path"], &again["downloaded"]), (&path.into(), &false.into()));
    assert_eq!(mirror.fetch(&folder, "Group/small --offline").succeeds().stdout, first.stdout);
    assert_eq!(
        mirror.requests(),
        ["GET /MM/Group/small.tar.gz HTTP/1.1", "GET /files/small.tar.gz HTTP/1.1"]
    );
}

#[test]
fn a_failed_download_leaves_nothing_in_the_cache() {
    let folder = Folder::new();
    let whole = response("200 OK", &archive(&folder));
    let failures = [
        (response("404 Not Found", b""), 1, "404"),
        (whole[..whole.len() - 20].to_vec(), 1, "small.tar.gz"),
        (response("200 OK", b"<html>Sign in to use this network.</html>"), 3, "archive"),
    ];
    let mirror =
        Mirror::start(failures.iter().map(|failure| failure.0.clone()).chain([whole]).collect());
    for (_, status, word) in failures {
        mirror.fetch(&folder, "Group/small").fails(status, &[word, &mirror.address]);
        assert_eq!(std::fs::read_dir(folder.path("cache/Group")).map_or(0, Iterator::count), 0);
    }
    assert_eq!(mirror.fetch(&folder, "Group/small --json").json()["downloaded"], true);
}

#[test]
fn a_name_stays_inside_the_cache_and_the_address() {
    let folder = Folder::new();
    let mirror = Mirror::start(vec![response("404 Not Found", b"")]);
    for name in [
        "small",
        "../small",
        "Group/..",
        "/small",
        "Group/",
        "a/b/c",
        "Group/small?x",
        "Group\\x/small",
    ] {
        mirror.fetch(&folder, name).fails(2, &["GROUP/NAME"]);
    }
    assert_eq!(mirror.requests(), [""; 0]);
}

#[cfg(target_os = "linux")]
#[test]
fn a_full_disk_is_not_blamed_on_the_mirror_and_leaves_no_file() {
    let folder = Folder::new();
    let mirror = Mirror::serving(&folder, 2);
    let outcome = crate::full_disk::run_with_room(mirror.command(&folder, "Group/small"), 100);
    outcome.fails(1, &["cache/Group", "too large"]);
    assert_eq!(std::fs::read_dir(folder.path("cache/Group")).unwrap().count(), 0);
    mirror.fetch(&folder, "Group/small").succeeds();
}
