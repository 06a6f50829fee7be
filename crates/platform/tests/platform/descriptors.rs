use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_getfd};
use sealpoint_platform::{receive_with_descriptors, send_with_descriptor};

#[test]
fn descriptors_arrive_in_order_and_close_on_exec() {
    let (sender, receiver) = UnixStream::pair().unwrap();
    for payload in ["one", "two"] {
        let (reader, mut writer) = io::pipe().unwrap();
        writer.write_all(payload.as_bytes()).unwrap();
        assert_eq!(send_with_descriptor(sender.as_fd(), payload.as_bytes(), reader.as_fd()).unwrap(), 3);
    }
    let (mut bytes, mut received_length, mut descriptors) = ([0; 6], 0, VecDeque::new());
    while received_length < bytes.len() {
        received_length +=
            receive_with_descriptors(receiver.as_fd(), &mut bytes[received_length..], &mut descriptors)
                .unwrap();
    }
    assert_eq!((&bytes, descriptors.len()), (b"onetwo", 2));
    for (descriptor, payload) in descriptors.into_iter().zip([b"one", b"two"]) {
        assert_eq!(fcntl_getfd(&descriptor).unwrap(), FdFlags::CLOEXEC);
        let mut content = [0; 3];
        io::PipeReader::from(descriptor).read_exact(&mut content).unwrap();
        assert_eq!(&content, payload);
    }
}

#[test]
fn empty_socket_would_block_and_empty_message_is_rejected() {
    let (sender, receiver) = UnixStream::pair().unwrap();
    receiver.set_nonblocking(true).unwrap();
    let sent = send_with_descriptor(sender.as_fd(), b"", sender.as_fd());
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::InvalidInput);
    let received = receive_with_descriptors(receiver.as_fd(), &mut [0], &mut VecDeque::new());
    assert_eq!(received.unwrap_err().kind(), ErrorKind::WouldBlock);
}

#[test]
fn send_on_full_socket_would_block() {
    let (mut sender, _receiver) = UnixStream::pair().unwrap();
    sender.set_nonblocking(true).unwrap();
    while sender.write(&[0]).is_ok() {}
    let sent = send_with_descriptor(sender.as_fd(), b"x", io::stdin().as_fd());
    assert_eq!(sent.unwrap_err().kind(), ErrorKind::WouldBlock);
}
