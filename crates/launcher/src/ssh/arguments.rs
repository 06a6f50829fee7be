//! Parses an `ssh` command line with OpenSSH's rules.

use std::ffi::OsString;

const OPTIONS_WITH_VALUE: &str = "BDEFIJLOPQRSWbceilmopw";

#[derive(Debug, Default, PartialEq)]
pub struct Arguments {
    /// In command-line order, each with its value if it takes one.
    pub options: Vec<(char, Option<String>)>,
    pub destination: String,
    pub command: Vec<OsString>,
}

/// The destination as given on the command line, before `ssh_config` is applied.
#[derive(Debug, PartialEq)]
pub struct Destination<'a> {
    pub user: Option<&'a str>,
    pub host: &'a str,
    pub port: Option<u16>,
}

impl Arguments {
    /// Returns `None` if there is no destination, as in `ssh -V`.
    pub fn parse(args: &[OsString]) -> Option<Self> {
        let (mut args, mut options, mut destination) = (args.iter().peekable(), Vec::new(), None);
        let to_string = |arg: &OsString| arg.to_string_lossy().into_owned();
        // Options may come after the destination too.
        while let Some(arg) = args.peek().map(|arg| to_string(arg)) {
            match arg.strip_prefix('-').filter(|letters| !letters.is_empty()) {
                Some("-") => {
                    args.next();
                    break;
                }
                Some(letters) => {
                    args.next();
                    let (flags, rest) = letters
                        .split_at(letters.find(|c| OPTIONS_WITH_VALUE.contains(c)).unwrap_or(letters.len()));
                    options.extend(flags.chars().map(|flag| (flag, None)));
                    if let Some(option) = rest.chars().next() {
                        let value = if rest.len() > 1 { rest[1..].into() } else { to_string(args.next()?) };
                        options.push((option, Some(value)));
                    }
                }
                None if destination.is_none() => destination = args.next().map(to_string),
                None => break,
            }
        }
        let destination = destination.or_else(|| args.next().map(to_string))?;
        Some(Self { options, destination, command: args.cloned().collect() })
    }

    pub fn parse_destination(&self) -> Destination<'_> {
        let url = self.destination.strip_prefix("ssh://").map(|url| url.trim_end_matches('/'));
        let authority = url.unwrap_or(&self.destination);
        let (user, authority) =
            authority.rsplit_once('@').map_or((None, authority), |(user, authority)| (Some(user), authority));
        let (host, port) =
            match authority.rsplit_once(':').filter(|_| url.is_some() && !authority.ends_with(']')) {
                Some((host, port)) => (host, Some(port)),
                None => (authority, None),
            };
        let port = self.find_option('p', "port").or(port).and_then(|port| port.parse().ok());
        Destination { user: self.find_option('l', "user").or(user), host, port }
    }

    /// Serializes the options, omitting the letters in `excluded`.
    pub fn serialize_options_except(&self, excluded: &str) -> impl Iterator<Item = String> {
        let included = self.options.iter().filter(move |(option, _)| !excluded.contains(*option));
        included.flat_map(|(option, value)| std::iter::once(format!("-{option}")).chain(value.clone()))
    }

    /// Returns the first value given as `-{letter}` or as `-o {keyword}`.
    fn find_option(&self, letter: char, keyword: &str) -> Option<&str> {
        self.options.iter().find_map(|(option, value)| {
            let value = value.as_deref()?;
            if *option != 'o' {
                return (*option == letter).then_some(value);
            }
            let (name, value) = value.trim().split_once(['=', ' ', '\t'])?;
            name.eq_ignore_ascii_case(keyword).then(|| value.trim_matches(['=', ' ', '\t', '"']))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Option<Arguments> {
        Arguments::parse(&line.split(' ').map(OsString::from).collect::<Vec<_>>())
    }

    #[test]
    fn option_parsing_stops_at_remote_command() {
        for (line, options, command) in [
            ("web ls -l", "", "ls -l"),
            ("-tvp22 web -J a -- -x", "-t -v -p 22", "-x"),
            ("-MS sock -s -- web -v", "-s", "-v"),
            ("-l web web echo -- -p", "-l web", "echo -- -p"),
        ] {
            let arguments = parse(line).expect(line);
            assert_eq!(arguments.destination, "web");
            assert_eq!(arguments.serialize_options_except("JMS").collect::<Vec<_>>().join(" "), options);
            assert_eq!(arguments.command.join(" ".as_ref()), command);
        }
        assert_eq!([parse("-V"), parse("-Q cipher"), parse("web -p")], [None, None, None]);
    }

    #[test]
    fn parses_user_and_port_in_every_syntax() {
        for line in ["-p 7 me@web", "web -l me -p7", "ssh://me@web:7", "-oUser=me -o port\t7 web"] {
            assert_eq!(
                parse(line).expect(line).parse_destination(),
                Destination { user: Some("me"), host: "web", port: Some(7) }
            );
        }
        assert_eq!(
            parse("::1").expect("a host").parse_destination(),
            Destination { user: None, host: "::1", port: None }
        );
    }
}
