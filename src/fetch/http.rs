//! Downloads that go on where they stopped. A file gets its name only when it is whole.

use crate::data::Progress;
use crate::diagnostic::{Code, Diagnostic, Result};
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};
use ureq::http::Response;
use ureq::tls::{RootCerts, TlsConfig};
use ureq::{Agent, Body};

/// In a row, without getting further than before.
const MOST_FAILURES: u32 = 4;
const FIRST_PAUSE: Duration = Duration::from_millis(250);
const PATIENCE: Duration = Duration::from_secs(30);
/// In all, for a server that asks for pauses. Hugging Face counts requests in windows of five minutes.
const LONGEST_WAIT: Duration = Duration::from_mins(15);
/// Progress is counted in these.
pub(super) const MEGABYTE: u64 = 1_000_000;

/// What a file must be, so that a portal's or a proxy's page isn't taken for it.
#[derive(Clone, Copy)]
pub struct Kind {
    name: &'static str,
    /// These bytes stand at this offset.
    signature: (usize, &'static [u8]),
    most_bytes: u64,
}

impl Kind {
    pub const SAFETENSORS: Self = Self { name: ".safetensors", signature: (4, b"\0\0\0\0{"), most_bytes: 1 << 30 };
    pub const ZIP: Self = Self { name: ".zip", signature: (0, b"PK"), most_bytes: 64 << 30 };
}

enum Failure {
    /// Another try may do better.
    Passing(String),
    Lasting(String),
    /// The server asks for a pause.
    Busy(Duration),
    Disk(io::Error),
}

impl From<ureq::Error> for Failure {
    fn from(error: ureq::Error) -> Self {
        match error {
            ureq::Error::BadUri(_) | ureq::Error::Http(_) | ureq::Error::Rustls(_) => Self::Lasting(error.to_string()),
            _ => Self::Passing(error.to_string()),
        }
    }
}

/// It trusts the system's certificates, and takes a proxy from the usual variables.
pub struct Client {
    agent: Agent,
    token: Option<String>,
}

/// Where a download is kept until it is whole.
pub fn partial(path: &Path) -> PathBuf {
    path.with_added_extension("part")
}

fn header<'a>(response: &'a Response<Body>, name: &str) -> Option<&'a str> {
    response.headers().get(name)?.to_str().ok()
}

/// `Retry-After` has seconds or a date. Hugging Face sends `RateLimit: "resolvers";r=0;t=SECONDS`.
fn asked_wait(response: &Response<Body>) -> Option<Duration> {
    let seconds = |text: &str| text.trim().parse().ok().map(|seconds: u32| Duration::from_secs(seconds.into()));
    let until =
        |text| Some(httpdate::parse_http_date(text).ok()?.duration_since(SystemTime::now()).unwrap_or_default());
    let retry_after = header(response, "retry-after").and_then(|text| seconds(text).or_else(|| until(text)));
    let limit = header(response, "ratelimit").unwrap_or("");
    let reset = limit.split([';', ',']).find_map(|field| seconds(field.trim().strip_prefix("t=")?));
    retry_after.or(reset).map(|wait| wait.max(Duration::from_secs(1)))
}

fn pause(wait: Duration, progress: &dyn Progress) {
    let seconds = wait.as_secs_f64().ceil() as usize;
    progress.start("waiting, as the server asks, s", seconds);
    for _ in 0..seconds {
        std::thread::sleep(Duration::from_secs(1));
        progress.advance();
    }
    progress.finish();
}

impl Client {
    #[expect(deprecated, reason = "ring has no post-quantum key exchange, which public files don't need")]
    pub fn new(address: &str) -> Self {
        let tls = TlsConfig::builder()
            .root_certs(RootCerts::PlatformVerifier)
            .unversioned_rustls_crypto_provider(rustls::crypto::ring::default_provider().into());
        let config = Agent::config_builder()
            .tls_config(tls.build())
            .user_agent(concat!("surefoot/", env!("CARGO_PKG_VERSION")))
            .proxy(super::proxy::for_address(address))
            .http_status_as_error(false)
            .timeout_connect(Some(PATIENCE / 3))
            .timeout_per_read(Some(PATIENCE));
        Self { agent: config.build().new_agent(), token: None }
    }

    /// It goes to the address that is asked, and ureq drops it on any redirect.
    pub fn with_token(self, token: Option<String>) -> Self {
        Self { token, ..self }
    }

    /// `None` if the server doesn't say.
    pub fn size(&self, address: &str) -> Option<u64> {
        let response = self.agent.head(address).call().ok().filter(|response| response.status().is_success())?;
        header(&response, "content-length")?.parse().ok()
    }

    pub fn download(&self, address: &str, path: &Path, kind: Kind, progress: &dyn Progress) -> Result<()> {
        let part = partial(path);
        let cannot_write = |cause| Diagnostic::cannot_write(&part, cause);
        path.parent().map_or(Ok(()), fs::create_dir_all).map_err(cannot_write)?;
        let mut file = File::options().create(true).truncate(false).write(true).open(&part).map_err(cannot_write)?;
        // Jobs that start together wait for the first. A file system without locks can't tell.
        let _ = file.lock();
        if path.exists() {
            let _ = fs::remove_file(&part);
            return Ok(());
        }
        let length = |file: &File| file.metadata().map_or(0, |facts| facts.len());
        let mut failures = 0;
        let mut furthest = length(&file);
        let mut waited = Duration::ZERO;
        let cause = loop {
            let result = self.attempt(address, &mut file, kind, progress);
            progress.finish();
            match result {
                Ok(()) => return Ok(file.sync_all().and_then(|()| fs::rename(&part, path)).map_err(cannot_write)?),
                Err(Failure::Disk(cause)) => return Err(cannot_write(cause).into()),
                Err(Failure::Busy(wait)) if waited + wait <= LONGEST_WAIT => {
                    waited += wait;
                    pause(wait, progress);
                }
                Err(Failure::Busy(wait)) => break format!("the server is busy, and asks to wait {} s", wait.as_secs()),
                Err(Failure::Passing(_)) if length(&file) > furthest => (failures, furthest) = (0, length(&file)),
                Err(Failure::Passing(_)) if failures + 1 < MOST_FAILURES => {
                    std::thread::sleep(FIRST_PAUSE * 3_u32.pow(failures));
                    failures += 1;
                }
                Err(Failure::Passing(cause) | Failure::Lasting(cause)) => break cause,
            }
        };
        let error = Diagnostic::error(Code::Download, format!("can't download {address}")).note(cause);
        if length(&file) == 0 {
            let _ = fs::remove_file(&part);
            return Err(error.help("check the connection; behind a proxy, set HTTPS_PROXY").into());
        }
        Err(error.help("run the command again: it goes on where it stopped").into())
    }

    /// Adds what is missing to `file`.
    fn attempt(
        &self,
        address: &str,
        file: &mut File,
        kind: Kind,
        progress: &dyn Progress,
    ) -> std::result::Result<(), Failure> {
        let had = file.seek(SeekFrom::End(0)).map_err(Failure::Disk)?;
        let mut request = self.agent.get(address);
        if let Some(token) = &self.token {
            request = request.header("authorization", format!("Bearer {}", token.trim()));
        }
        let response = if had > 0 { request.header("range", format!("bytes={had}-")) } else { request }.call()?;
        let range = header(&response, "content-range").unwrap_or("");
        let status = response.status();
        let (mut done, total) = match status.as_u16() {
            // A server may ignore the range, and send all.
            200 => (0, header(&response, "content-length").and_then(|length| length.parse::<u64>().ok())),
            206 if range.starts_with(&format!("bytes {had}-")) => {
                (had, range.rsplit('/').next().and_then(|total| total.parse().ok()))
            }
            416 if had > 0 && range == format!("bytes */{had}") => return Ok(()),
            206 | 416 => {
                file.set_len(0).map_err(Failure::Disk)?;
                return Err(Failure::Passing("the server's file doesn't go on from the part that is here".into()));
            }
            429 | 503 if let Some(wait) = asked_wait(&response) => return Err(Failure::Busy(wait)),
            401 if self.token.is_some() => {
                return Err(Failure::Lasting(format!("the server answers {status} to HF_TOKEN")));
            }
            408 | 429 | 500.. => return Err(Failure::Passing(format!("the server answers {status}"))),
            _ => return Err(Failure::Lasting(format!("the server answers {status}"))),
        };
        let broken = |cause: io::Error| Failure::Passing(format!("the connection broke: {cause}"));
        let mut body = response.into_body().into_reader();
        let mut piece = Vec::new();
        if done == 0 {
            let (offset, signature) = kind.signature;
            body.by_ref().take((offset + signature.len()) as u64).read_to_end(&mut piece).map_err(broken)?;
            if piece.get(offset..) != Some(signature) {
                let cause = format!(
                    "what came is not a {} file: perhaps an error page, or a network's sign-in page",
                    kind.name
                );
                return Err(Failure::Passing(cause));
            }
            file.set_len(0).and_then(|()| file.rewind()).map_err(Failure::Disk)?;
        }
        let name = address.rsplit('/').next().unwrap_or(address);
        progress.start(
            &format!("downloading {name}, MB"),
            (total.unwrap_or(0).min(kind.most_bytes).saturating_sub(done) / MEGABYTE) as usize,
        );
        loop {
            if done.max(total.unwrap_or(0)) > kind.most_bytes {
                return Err(Failure::Lasting("it is far larger than it should be".into()));
            }
            // What came before a break is kept.
            let read = body.by_ref().take(MEGABYTE).read_to_end(&mut piece);
            file.write_all(&piece).map_err(Failure::Disk)?;
            done += std::mem::take(&mut piece).len() as u64;
            match read.map_err(broken)? {
                0 if total.is_some_and(|total| done < total) => {
                    return Err(broken(io::ErrorKind::UnexpectedEof.into()));
                }
                0 => return Ok(()),
                _ => progress.advance(),
            }
        }
    }
}
