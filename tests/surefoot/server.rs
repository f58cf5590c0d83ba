//! A web server on loopback that misbehaves on request.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The last part of its path.
    pub file: String,
    /// Where its range begins.
    pub from: Option<usize>,
    pub has_token: bool,
}

pub enum Reply {
    Status(u16),
    /// With one more line in its header.
    With(u16, String),
    File {
        bytes: Vec<u8>,
        takes_ranges: bool,
        /// The connection is dropped after so many bytes.
        most: usize,
    },
}

impl Reply {
    pub fn whole(bytes: impl Into<Vec<u8>>) -> Self {
        Self::File { bytes: bytes.into(), takes_ranges: true, most: usize::MAX }
    }
}

pub struct Server {
    pub address: String,
    requests: Arc<Mutex<Vec<Request>>>,
}

fn read(stream: &TcpStream) -> Request {
    let lines = Vec::from_iter(BufReader::new(stream).lines().map(Result::unwrap).take_while(|line| !line.is_empty()));
    let words = Vec::from_iter(lines[0].split(' '));
    let from = lines
        .iter()
        .find_map(|line| line.to_lowercase().strip_prefix("range: bytes=")?.trim_end_matches('-').parse().ok());
    let has_token = lines.iter().any(|line| line.eq_ignore_ascii_case("authorization: Bearer secret"));
    Request { method: words[0].into(), file: words[1].rsplit('/').next().unwrap().into(), from, has_token }
}

/// Grants a SOCKS 5 client's request for an IPv4 address, if that is what begins here.
fn accept_socks(stream: &mut TcpStream) {
    let mut greeting = [0; 2];
    if stream.peek(&mut greeting[..1]).is_ok() && greeting[0] == 5 {
        stream.read_exact(&mut greeting).unwrap();
        stream.read_exact(&mut vec![0; greeting[1].into()]).unwrap();
        stream.write_all(&[5, 0]).unwrap();
        stream.read_exact(&mut [0; 10]).unwrap();
        stream.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0]).unwrap();
    }
}

impl Server {
    /// `reply` also gets how often the file was fetched before. As a proxy, the server answers for every host itself.
    pub fn start(reply: impl Fn(&Request, usize) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
                accept_socks(&mut stream);
                let mut request = read(&stream);
                if request.method == "CONNECT" {
                    stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").unwrap();
                    requests.lock().unwrap().push(std::mem::replace(&mut request, read(&stream)));
                }
                let before = requests
                    .lock()
                    .unwrap()
                    .iter()
                    .filter(|earlier| earlier.method == "GET" && earlier.file == request.file)
                    .count();
                requests.lock().unwrap().push(request.clone());
                let (status, range, bytes, most) = match reply(&request, before) {
                    Reply::Status(status) => (status, String::new(), vec![], 0),
                    Reply::With(status, line) => (status, line + "\r\n", vec![], 0),
                    Reply::File { bytes, takes_ranges, most } => match request.from.filter(|_| takes_ranges) {
                        None => (200, String::new(), bytes, most),
                        Some(from) => (
                            206,
                            format!("content-range: bytes {from}-{}/{}\r\n", bytes.len() - 1, bytes.len()),
                            bytes[from..].into(),
                            most,
                        ),
                    },
                };
                let head = format!(
                    "HTTP/1.1 {status} Status\r\nconnection: close\r\n{range}content-length: {}\r\n\r\n",
                    bytes.len()
                );
                let sent = if request.method == "HEAD" { 0 } else { most.min(bytes.len()) };
                let _ = stream.write_all(&[head.as_bytes(), &bytes[..sent]].concat());
            }
        });
        server
    }

    pub fn requests(&self) -> Vec<Request> {
        self.requests.lock().unwrap().clone()
    }
}
