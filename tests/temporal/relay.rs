//! A link to the server that delays what crosses it. It can also act as an HTTP proxy, for that server alone.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::mpsc;
use std::thread;
use std::time::{Duration, Instant};

/// Gives its address. With a `login`, a client must first ask to connect, with that text among its headers.
pub fn relay(server: &str, delay: Duration, login: Option<&'static str>) -> String {
    let (listener, server) = (TcpListener::bind("127.0.0.1:0").unwrap(), server.to_owned());
    let address = listener.local_addr().unwrap().to_string();
    thread::spawn(move || {
        for mut client in listener.incoming().flatten() {
            if let Some(login) = login {
                let lines = BufReader::new(&client).lines().map_while(Result::ok);
                let is_known =
                    String::from_iter(lines.take_while(|line| !line.is_empty())).contains(login);
                let _ = write!(
                    client,
                    "HTTP/1.1 {}\r\n\r\n",
                    if is_known { "200 OK" } else { "407 Log in" }
                );
            }
            let Ok(server) = TcpStream::connect(&server) else { continue };
            for (from, to) in [(&client, &server), (&server, &client)] {
                pass_on(from.try_clone().unwrap(), to.try_clone().unwrap(), delay);
            }
        }
    });
    address
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, delay: Duration) {
    let (sender, pieces) = mpsc::channel::<(Instant, Vec<u8>)>();
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(count @ 1..) = from.read(&mut buffer) {
            let _ = sender.send((Instant::now() + delay, buffer[..count].to_vec()));
        }
    });
    thread::spawn(move || {
        let _ = to.set_nodelay(true);
        for (due, piece) in pieces {
            thread::sleep(due.saturating_duration_since(Instant::now()));
            let _ = to.write_all(&piece);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
