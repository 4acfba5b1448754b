//! A TBus broker with a reader and a writer thread for each connection.

mod broker;
mod codec;
mod conn;
mod faults;
mod session;
mod store;
mod tables;

use broker::Broker;
use std::error::Error;
use std::net::TcpListener;
use std::os::fd::AsRawFd;
use std::time::Duration;

extern "C" {
    fn listen(fd: i32, backlog: i32) -> i32;
}

fn run() -> Result<(), Box<dyn Error>> {
    let (mut ip, mut port) = ("127.0.0.1".to_string(), 5035u16);
    let (mut client_limit, mut neighbor_ip, mut neighbor_port) = (None, None, None::<u16>);
    let mut args = std::env::args().skip(1);
    while let Some(arg) = args.next() {
        let (flag, value) = match arg.split_once('=') {
            Some((flag, value)) => (flag, value.to_string()),
            None => (&*arg, args.next().ok_or(format!("{arg} needs a value"))?),
        };
        match flag {
            "--ip" => ip = value,
            "--port" => port = value.parse()?,
            "--client-limit" => client_limit = Some(value.parse()?),
            "--neighbor-ip" => neighbor_ip = Some(value),
            "--neighbor-port" => neighbor_port = Some(value.parse()?),
            "--fault" => faults::select(&value)?,
            _ => return Err(format!("unknown flag {flag}").into()),
        }
    }
    if neighbor_ip.is_some() != neighbor_port.is_some() {
        return Err("--neighbor-ip and --neighbor-port go together".into());
    }

    let listener = TcpListener::bind((&*ip, port))?;
    // SAFETY: the descriptor is an open socket. The default backlog is short for a burst of calls.
    unsafe { listen(listener.as_raw_fd(), 4096) };
    let id = format!("{ip}:{}", listener.local_addr()?.port());
    let broker: &'static Broker = Box::leak(Box::new(Broker::new(id, client_limit)));
    session::spawn(|| broker.run_timers());
    if let Some((ip, port)) = neighbor_ip.zip(neighbor_port) {
        broker.join(format!("{ip}:{port}").into());
    }
    loop {
        match listener.accept() {
            Ok((stream, _)) => drop(session::spawn(|| broker.serve(stream, None))),
            Err(_) => std::thread::sleep(Duration::from_millis(10)),
        }
    }
}

fn main() {
    if let Err(error) = run() {
        eprintln!("tbus-broker: {error}");
        std::process::exit(2);
    }
}
