//! Connections through the proxy of each address, those of redirections included.
//!
//! Left to itself, ureq takes one proxy for all addresses, and asks it for a tunnel even for plain
//! HTTP, which most proxies allow only to port 443. Plain HTTP must go to the proxy as a request for
//! the whole address (RFC 9112, section 3.2.2), and the collection redirects to plain HTTP.

use super::proxies;
use base64::prelude::{BASE64_STANDARD, Engine};
use std::io;
use std::sync::Arc;
use ureq::config::{Config, ConfigBuilder};
use ureq::http::Uri;
use ureq::typestate::AgentScope;
use ureq::unversioned::resolver::{DefaultResolver, ResolvedSocketAddrs, Resolver};
use ureq::unversioned::transport::{
    Buffers, ConnectionDetails, Connector, DefaultConnector, NextTimeout, Transport,
};
use ureq::{Agent, Error, Proxy, ProxyProtocol};

type Connection = Box<dyn Transport>;

pub fn agent(settings: ConfigBuilder<AgentScope>) -> Agent {
    Agent::with_parts(settings.proxy(None).build(), Router, Unresolved)
}

/// Leaves names to the [`Router`], since behind a proxy only the proxy may know them.
#[derive(Debug)]
struct Unresolved;

impl Resolver for Unresolved {
    fn resolve(&self, _: &Uri, _: &Config, _: NextTimeout) -> Result<ResolvedSocketAddrs, Error> {
        Ok(self.empty())
    }
}

#[derive(Debug)]
struct Router;

impl Connector for Router {
    type Out = Connection;

    fn connect(
        &self,
        details: &ConnectionDetails,
        _: Option<()>,
    ) -> Result<Option<Connection>, Error> {
        let Some((proxy, variable)) = proxies::choose(details.uri).map_err(io::Error::other)?
        else {
            return open(details, details.uri, None).map(Some);
        };
        let speaks_http = matches!(proxy.protocol(), ProxyProtocol::Http | ProxyProtocol::Https);
        let connection = if speaks_http && !details.needs_tls() {
            open(details, proxy.uri(), None)
                .map(|inner| Forwarded::through(inner, &proxy, details.uri))
        } else {
            open(details, details.uri, Some(proxy))
        };
        let blame = |error: Error| format!("{} (through the proxy in {variable})", error.into_io());
        Ok(Some(connection.map_err(|error| io::Error::other(blame(error)))?))
    }
}

/// Connects to `server` as ureq does: directly, or through a tunnel of this proxy.
fn open(
    details: &ConnectionDetails,
    server: &Uri,
    proxy: Option<Proxy>,
) -> Result<Connection, Error> {
    let (resolver, is_resolved_here) =
        (DefaultResolver::default(), proxy.as_ref().is_none_or(Proxy::resolve_target));
    let config = Config::builder().proxy(proxy).build();
    let addrs = match is_resolved_here {
        true => resolver.resolve(server, &config, details.timeout)?,
        false => resolver.empty(),
    };
    let connect = |details: &ConnectionDetails| {
        DefaultConnector::new().connect(details, None)?.ok_or(Error::ConnectionFailed)
    };
    connect(&ConnectionDetails {
        uri: server,
        addrs,
        config: &config,
        resolver: &resolver,
        current_time: details.current_time.clone(),
        run_connector: Arc::new(connect),
        register_shutdown: details.register_shutdown.clone(),
        ..*details
    })
}

/// A connection to a proxy, which puts the server's address into the first line of each request.
#[derive(Debug)]
struct Forwarded {
    inner: Connection,
    /// As in `http://example.org:8080`.
    origin: String,
    /// The header with the proxy's user and password, or nothing.
    authorization: String,
}

impl Forwarded {
    fn through(inner: Connection, proxy: &Proxy, server: &Uri) -> Connection {
        let port = server.port_u16().map(|port| format!(":{port}")).unwrap_or_default();
        let origin = format!("http://{}{port}", server.host().unwrap_or_default());
        let authorization = proxy.username().map(|user| {
            let credentials = format!("{user}:{}", proxy.password().unwrap_or_default());
            format!("Proxy-Authorization: Basic {}\r\n", BASE64_STANDARD.encode(credentials))
        });
        Box::new(Self { inner, origin, authorization: authorization.unwrap_or_default() })
    }
}

impl Transport for Forwarded {
    fn buffers(&mut self) -> &mut dyn Buffers {
        self.inner.buffers()
    }

    fn transmit_output(&mut self, amount: usize, timeout: NextTimeout) -> Result<(), Error> {
        let buffer = self.inner.buffers().output();
        // ureq writes whole lines, and no header starts like a request.
        let request = str::from_utf8(&buffer[..amount]).ok();
        let request = request.and_then(|text| text.strip_prefix("GET ")?.split_once("\r\n"));
        let Some((line, headers)) = request else {
            return self.inner.transmit_output(amount, timeout);
        };
        let request = format!("GET {}{line}\r\n{}{headers}", self.origin, self.authorization);
        for piece in request.as_bytes().chunks(buffer.len()) {
            self.inner.buffers().output()[..piece.len()].copy_from_slice(piece);
            self.inner.transmit_output(piece.len(), timeout)?;
        }
        Ok(())
    }

    fn await_input(&mut self, timeout: NextTimeout) -> Result<bool, Error> {
        self.inner.await_input(timeout)
    }

    fn is_open(&mut self) -> bool {
        self.inner.is_open()
    }
}
