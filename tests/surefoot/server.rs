//! A web server on loopback that misbehaves on request.

use std::io::{BufRead, BufReader, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::{Arc, Mutex};

#[derive(Clone, Debug)]
pub struct Request {
    pub method: String,
    /// The last part of its path.
    pub file: String,
    /// Where its range begins.
    pub from: Option<usize>,
}

pub enum Reply {
    Status(u16),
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
    Request { method: words[0].into(), file: words[1].rsplit('/').next().unwrap().into(), from }
}

impl Server {
    /// `reply` also gets how often the file was fetched before. As a proxy, the server answers for every host itself.
    pub fn start(reply: impl Fn(&Request, usize) -> Reply + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self { address: format!("http://{}", listener.local_addr().unwrap()), requests: Arc::default() };
        let requests = server.requests.clone();
        std::thread::spawn(move || {
            for mut stream in listener.incoming().map(Result::unwrap) {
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
