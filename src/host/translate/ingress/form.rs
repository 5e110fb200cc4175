//! The forms that the values of ingress-nginx's annotations take.

use std::fmt::{self, Display};
use std::net::{IpAddr, Ipv4Addr};
use std::sync::{LazyLock, OnceLock};

use ipnet::IpNet;
use regex::{Captures, Regex};

use super::pcre;

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;

/// nginx reads at most 4,096 bytes as one parameter, and the controller adds to a value.
const MOST_LENGTH: usize = 2048;
const MOST_ORIGINS_LENGTH: usize = 4000;
/// Each is a directive of its own, in each location.
const MOST_RANGES: usize = 2000;

const TRUE: [&str; 6] = ["true", "True", "TRUE", "t", "T", "1"];
const FALSE: [&str; 6] = ["false", "False", "FALSE", "f", "F", "0"];

/// The variables that every ingress-nginx defines. Any other stops nginx from loading.
const VARIABLES: &str = "args best_http_host binary_remote_addr document_uri host is_args namespace pass_access_scheme \
    query_string remote_addr remote_user req_id request_id request_method request_uri scheme server_name server_port \
    service_name service_port uri";
/// It is defined only where there is a page to sign in at.
const SIGN_IN_VARIABLE: &str = "escaped_request_uri";
const VARIABLE_FAMILIES: [&str; 3] = ["arg_", "cookie_", "http_"];

static VARIABLE: LazyLock<Regex> =
    LazyLock::new(|| compile(r"\$(?:[1-9]|\{(?<braced>[a-z0-9_]+)\}|(?<bare>[A-Za-z0-9_]+))"));

static ORIGIN: Pattern = Pattern::new("", r"\*|null|[a-z]+://(\*\.)?[A-Za-z0-9.-]+(:[0-9]+)?");
/// One that any OpenSSL has, and that no [`OTHER_CIPHER`] takes away. A list that selects nothing is an error.
static SURE_CIPHER: Pattern = Pattern::new(
    "",
    "ALL|DEFAULT|HIGH|EECDH\\+AESGCM|ECDHE\\+AESGCM|\
     (ECDHE-ECDSA|ECDHE-RSA|DHE-RSA)-(AES128-GCM-SHA256|AES256-GCM-SHA384|CHACHA20-POLY1305)",
);
static OTHER_CIPHER: Pattern = Pattern::new(
    "",
    "\\+?[A-Za-z0-9]+([+-][A-Za-z0-9]+)*|TLS_[A-Z0-9_]+|@STRENGTH|\
     !(3DES|ADH|AECDH|aNULL|CAMELLIA|DES|DSS|eNULL|EXP|EXPORT|EXPORT56|IDEA|kRSA|LOW|MD5|MEDIUM|NULL|PSK|RC2|RC4|SEED|\
     SHA1|SRP|SSLv2|SSLv3)",
);

fn compile(pattern: &str) -> Regex {
    Regex::new(pattern).expect("a valid pattern")
}

/// A regular expression for a whole value.
pub struct Pattern {
    description: &'static str,
    source: &'static str,
    compiled: OnceLock<Regex>,
}

impl Pattern {
    pub const fn new(description: &'static str, source: &'static str) -> Self {
        Self { description, source, compiled: OnceLock::new() }
    }

    fn matches(&self, value: &str) -> bool {
        self.compiled.get_or_init(|| compile(&format!("^(?:{})$", self.source))).is_match(value)
    }
}

pub enum Form {
    Boolean,
    OneOf(&'static [&'static str]),
    /// From the first to the second.
    Number(u32, u32),
    /// From the first to the second, in bytes.
    BufferSize(u64, u64),
    /// 0, or at least this many bytes.
    FileSize(u64),
    /// The one size in which nginx takes `g`.
    BodySize,
    Ranges,
    Origins,
    Ciphers,
    /// A regular expression after this start.
    Regex(&'static str),
    Text(&'static Pattern),
    /// Text in which nginx fills in variables. The pattern sees each as a letter.
    Template(&'static Pattern),
    /// A template that may also have [`SIGN_IN_VARIABLE`].
    SignIn(&'static Pattern),
}

impl Form {
    /// Whether the controller's default can replace a value without opening a route to more callers.
    pub fn has_safe_default(&self) -> bool {
        matches!(self, Self::Boolean | Self::Number(..) | Self::BufferSize(..) | Self::FileSize(_) | Self::BodySize)
    }

    pub fn accepts(&self, value: &str) -> bool {
        match *self {
            Self::Ranges => value.split(',').count() <= MOST_RANGES && value.split(',').map(str::trim).all(is_range),
            Self::Origins => are_origins(value),
            _ if value.len() > MOST_LENGTH => false,
            Self::Boolean => is_true(value) || FALSE.contains(&value),
            Self::OneOf(choices) => choices.contains(&value),
            Self::Number(least, most) => number(value).is_some_and(|own| (least.into()..=most.into()).contains(&own)),
            Self::BodySize => bytes(value).is_some(),
            Self::BufferSize(..) | Self::FileSize(_) if value.ends_with(['g', 'G']) => false,
            Self::BufferSize(least, most) => bytes(value).is_some_and(|size| (least..=most).contains(&size)),
            Self::FileSize(least) => bytes(value).is_some_and(|size| size == 0 || size >= least),
            Self::Ciphers => {
                value.split(':').any(|cipher| SURE_CIPHER.matches(cipher))
                    && value.split(':').all(|cipher| OTHER_CIPHER.matches(cipher))
            }
            Self::Regex(start) => {
                value.chars().all(|c| c.is_ascii_graphic() && !"\";#{}".contains(c))
                    && value.len() <= MOST_LENGTH / 2
                    && value.starts_with(start)
                    && pcre::check(value).is_ok()
            }
            Self::Text(pattern) => pattern.matches(value),
            Self::Template(pattern) => pattern.matches(&fill(value, None)),
            Self::SignIn(pattern) => pattern.matches(&fill(value, Some(SIGN_IN_VARIABLE))),
        }
    }
}

/// Completes "it must be".
impl Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Boolean => write!(f, "true or false"),
            Self::OneOf(choices) => write!(f, "one of {}", choices.join(", ")),
            Self::Number(least, most) => write!(f, "a whole number from {least} to {most}, with no unit"),
            Self::BufferSize(least, most) => {
                write!(f, "a size from {} to {}: a number, and k or m", size(*least), size(*most))
            }
            Self::BodySize => write!(f, "a size such as 8m: a number, and k, m or g"),
            Self::FileSize(least) => write!(f, "0, or a size of at least {}: a number, and k or m", size(*least)),
            Self::Ranges => write!(f, "up to {MOST_RANGES} IP addresses or CIDRs with commas between, none broadcast"),
            Self::Origins => write!(
                f,
                "* or origins such as https://*.example.com:8443, with commas between and no path, in about 3000 bytes"
            ),
            Self::Ciphers => write!(
                f,
                "ciphers with colons between, among them HIGH or a suite such as ECDHE-RSA-AES128-GCM-SHA256, with ! \
                 only before weak families such as aNULL"
            ),
            Self::Regex(start) => write!(
                f,
                "a regular expression such as {start}(a|b).*, of up to {} bytes, with no space, brace, named group or \
                 lookbehind",
                MOST_LENGTH / 2
            ),
            Self::Text(pattern) => write!(f, "{}, in up to {MOST_LENGTH} bytes", pattern.description),
            Self::SignIn(pattern) => write!(f, "{}, ${SIGN_IN_VARIABLE}", Self::Template(pattern)),
            Self::Template(pattern) => write!(
                f,
                "{}, in up to {MOST_LENGTH} bytes; its variables may be $1 to $9, ${}, ${}NAME",
                pattern.description,
                VARIABLES.replace(' ', ", $"),
                VARIABLE_FAMILIES.join("NAME, $"),
            ),
        }
    }
}

pub fn is_true(value: &str) -> bool {
    TRUE.contains(&value)
}

pub fn number(digits: &str) -> Option<u64> {
    digits.parse().ok().filter(|_| !digits.starts_with('+'))
}

/// Reads a size as nginx does.
pub fn bytes(size: &str) -> Option<u64> {
    let units = [(['k', 'K'], KIB), (['m', 'M'], MIB), (['g', 'G'], GIB)];
    let scaled = units.into_iter().find_map(|(letters, unit)| Some((size.strip_suffix(letters)?, unit)));
    let (digits, unit) = scaled.unwrap_or((size, 1));
    number(digits)?.checked_mul(unit).filter(|bytes| i64::try_from(*bytes).is_ok())
}

/// Writes a size as nginx reads it.
pub fn size(bytes: u64) -> String {
    let whole = [(MIB, "m"), (KIB, "k")].into_iter().find(|(unit, _)| bytes.is_multiple_of(*unit));
    let (unit, letter) = whole.unwrap_or((1, ""));
    format!("{}{letter}", bytes / unit)
}

/// Puts a letter in the place of each known variable. No pattern takes the `$` that is left of any other.
fn fill(template: &str, also_known: Option<&str>) -> String {
    let is_known = |name: &str| {
        VARIABLES.split(' ').chain(also_known).any(|known| known == name)
            || VARIABLE_FAMILIES.iter().any(|family| name.starts_with(family))
    };
    let filled = VARIABLE.replace_all(template, |variable: &Captures| {
        let name = variable.name("braced").or(variable.name("bare"));
        if name.is_none_or(|name| is_known(name.as_str())) { "x" } else { "$" }
    });
    filled.into_owned()
}

/// nginx takes 255.255.255.255 for its own mark of an invalid address.
fn is_range(range: &str) -> bool {
    let address = range.split_once('/').map_or(range, |(address, _)| address).parse::<IpAddr>();
    address.is_ok_and(|address| address.to_canonical() != Ipv4Addr::BROADCAST)
        && (!range.contains('/') || range.parse::<IpNet>().is_ok())
}

/// The controller joins them into one regular expression. Given an invalid one, it allows every origin.
fn are_origins(value: &str) -> bool {
    let origins = || value.trim_end_matches(',').split(',').map(str::trim);
    let written = |origin: &str| origin.len() + origin.matches('.').count() + 13 * origin.matches('*').count() + 3;
    origins().map(written).sum::<usize>() <= MOST_ORIGINS_LENGTH && origins().all(|origin| ORIGIN.matches(origin))
}
