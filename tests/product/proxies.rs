//! `cholla fetch` behind proxies, and with passwords. Each test starts every server on loopback.

use crate::fetch::{Mirror, archive, response};
use crate::program::{Folder, Outcome};
use std::io::{self, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::mpsc::{Receiver, channel};
use std::thread;

const PATH: &str = "/MM/Group/small.tar.gz";

fn fetch(folder: &Folder, mirror: &Mirror, variables: &[(&str, &str)]) -> Outcome {
    std::fs::remove_dir_all(folder.path("cache")).ok();
    Outcome::of(mirror.command(folder, "Group/small").envs(variables.iter().copied()))
}

fn with_password(address: &str, password: &str) -> String {
    address.replace("://", &format!("://me:{password}@"))
}

#[test]
fn plain_http_goes_to_the_proxy_as_a_whole_address() {
    let folder = Folder::new();
    let (mirror, elsewhere) = (Mirror::serving(&folder, 1), Mirror::serving(&folder, 1));
    let moved = response(&format!("301 Moved\r\nLocation: {}/a?b=c", elsewhere.address), b"");
    for name in ["http_proxy", "HTTP_PROXY", "ALL_PROXY", "HTTPS_PROXY"] {
        let proxy = Mirror::start(vec![moved.clone(), response("200 OK", &archive(&folder))]);
        fetch(&folder, &mirror, &[(name, &with_password(&proxy.address, "se%2Fcret"))]).succeeds();
        let heads = proxy.heads();
        assert_eq!(heads[0][0], format!("GET {}{PATH} HTTP/1.1", mirror.address));
        assert_eq!(heads[1][0], format!("GET {}/a?b=c HTTP/1.1", elsewhere.address));
        for head in heads {
            assert!(
                head.contains(&"Proxy-Authorization: Basic bWU6c2UvY3JldA==".into()),
                "{head:?}"
            );
        }
    }
    assert!(mirror.requests().is_empty() && elsewhere.requests().is_empty());
}

#[test]
fn each_redirection_has_the_proxy_of_its_scheme_and_https_a_tunnel() {
    let folder = Folder::new();
    let mirror = Mirror::serving(&folder, 1);
    let server = mirror.address.strip_prefix("http://").unwrap();
    let plain =
        Mirror::start(vec![response(&format!("302 Found\r\nLocation: https://{server}/"), b"")]);
    let secure = Mirror::start(vec![response("403 Forbidden", b"")]);
    let variables =
        [("http_proxy", &*plain.address), ("https_proxy", &secure.address), ("all_proxy", "x://")];
    fetch(&folder, &mirror, &variables).fails(1, &["403", "https_proxy"]);
    assert_eq!(plain.requests().len(), 1);
    assert_eq!(secure.requests(), [format!("CONNECT {server} HTTP/1.1")]);
    assert!(mirror.requests().is_empty());
}

#[test]
fn no_proxy_exempts_a_server_and_keeps_the_proxys_password_from_it() {
    let folder = Folder::new();
    let (mirror, proxy) = (Mirror::serving(&folder, 4), Mirror::serving(&folder, 1));
    let (address, server) =
        (with_password(&proxy.address, "secret"), &mirror.address["http://".len()..]);
    for list in ["*", "localhost, 127.0.0.1", "127.0.0.0/8", server] {
        fetch(&folder, &mirror, &[("http_proxy", &address), ("NO_PROXY", list)]).succeeds();
        let head = mirror.heads().concat().join("\n");
        assert!(head.starts_with(&format!("GET {PATH} ")) && !head.contains("Basic"), "{head}");
    }
    fetch(&folder, &mirror, &[("http_proxy", &address), ("no_proxy", "127.0.0.2")]).succeeds();
    assert_eq!((proxy.requests().len(), mirror.requests().len()), (1, 0));
}

/// A SOCKS 5 proxy (RFC 1928) for one connection, which it passes to `server`. It gives the request.
fn socks(server: &str) -> (String, Receiver<Vec<u8>>) {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
    let address = listener.local_addr().unwrap().to_string();
    let (record, requests) = channel();
    thread::spawn(move || {
        let client = listener.accept().unwrap().0;
        let take = |count: usize| {
            let mut bytes = vec![0; count];
            (&client).read_exact(&mut bytes).unwrap();
            bytes
        };
        take(take(2)[1].into());
        (&client).write_all(&[5, 0]).unwrap();
        record.send(take(10)).unwrap();
        (&client).write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
        let server = TcpStream::connect(server).unwrap();
        thread::scope(|scope| {
            scope.spawn(|| io::copy(&mut &client, &mut &server));
            io::copy(&mut &server, &mut &client).unwrap();
        });
    });
    (address, requests)
}

#[test]
fn a_socks_proxy_is_not_passed_by() {
    let folder = Folder::new();
    for scheme in ["socks5", "socks5h"] {
        let mirror = Mirror::serving(&folder, 1);
        let server = mirror.address.strip_prefix("http://").unwrap();
        let (address, proxy) = socks(server);
        fetch(&folder, &mirror, &[("ALL_PROXY", &format!("{scheme}://{address}"))]).succeeds();
        let port: u16 = server.rsplit(':').next().unwrap().parse().unwrap();
        let expected = [&[5, 1, 0, 1, 127, 0, 0, 1][..], &port.to_be_bytes()].concat();
        assert_eq!(proxy.try_recv().unwrap(), expected);
        assert_eq!(mirror.requests(), [format!("GET {PATH} HTTP/1.1")]);
    }
}

#[test]
fn no_password_is_printed() {
    let folder = Folder::new();
    let is_discreet =
        |outcome: &Outcome| !(outcome.stdout.clone() + &outcome.stderr).contains("cret");
    let answers = [("404 Not Found", 1), ("401 Unauthorized", 1), ("200 OK", 3)];
    let mirror = Mirror::start(answers.iter().map(|answer| response(answer.0, b"text")).collect());
    let run = |arguments: &str, address: &str| {
        let mut command = folder.command(arguments);
        let outcome = Outcome::of(mirror.aim(&mut command).env("CHOLLA_MIRROR", address));
        assert!(is_discreet(&outcome), "{outcome:#?}");
        outcome
    };
    let address = with_password(&mirror.address, "secret");
    for arguments in ["fetch --help", "fetch -h", "help fetch", "completions fish"] {
        run(arguments, &address).succeeds();
    }
    for (_, status) in answers {
        run("fetch Group/small", &address).fails(status, &["***@127.0.0.1"]);
        let head = mirror.heads().concat().join("\n");
        assert!(head.contains("Basic bWU6c2VjcmV0"), "{head}");
    }
    for wrong in [address.replace("http", "ftp"), with_password(&mirror.address, "se cret")] {
        run("fetch Group/small", &wrong).fails(2, &["CHOLLA_MIRROR"]);
    }

    // A proxy that is misspelt or refuses is not passed by either.
    let proxy = Mirror::start(vec![response("407 Proxy Authentication Required", b"")]);
    for (address, word) in [
        (with_password(&proxy.address, "secret"), "407"),
        (with_password(&proxy.address, "secret").replace("http", "sock"), "http_proxy"),
        (with_password(&proxy.address, "se cret"), "http_proxy"),
    ] {
        let outcome = fetch(&folder, &mirror, &[("http_proxy", &address)]);
        outcome.fails(1, &[word]);
        assert!(is_discreet(&outcome), "{outcome:#?}");
    }
}
