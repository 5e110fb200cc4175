use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

fn quantity(text: &str) -> Quantity {
    text.parse().unwrap()
}

#[test]
fn prints_what_kube_apiserver_prints() {
    let cases = "0.1=100m 1.5Gi=1536Mi 1000m=1 1000=1k 1024=1024 1024Mi=1Gi 0.5Ki=512 1.1Ki=1126400m 0Gi=0 -0=0 1e3=1e3 \
        1E3=1E3 1e4=10e3 12e-1=1200e-3 1e0=1e0 10e-1=1 +1=+1 1.500=1.500 1.50=1500m 01=01 0.0000000001=1n -0.0000000011=-2n \
        9Ei=9223372036854775807 7Ei=7Ei 1e100=10e99 .5=500m 1.=1. Ki=0 0.0001Ki=102400u 1000Ki=1000Ki 08Ki=8Ki \
        123456789012345678901234567890=123456789012345678901234567890";
    for (input, printed) in cases.split_whitespace().filter_map(|case| case.split_once('=')) {
        assert_eq!(quantity(input).to_string(), printed, "{input}");
    }
}

#[test]
fn refuses_with_the_right_error() {
    use QuantityError::{Number, Suffix, Syntax};
    for (input, error) in [
        ("", Syntax),
        ("1 Gi", Syntax),
        ("1gb", Syntax),
        ("1.2.3", Syntax),
        ("1K", Suffix),
        ("1e", Suffix),
        ("Ei", Number),
    ] {
        assert_eq!(input.parse::<Quantity>(), Err(error), "{input}");
    }
}

#[test]
fn arithmetic_keeps_the_first_format_and_rounds_away_from_zero() {
    assert_eq!([quantity("1Gi"), quantity("512Mi")].into_iter().sum::<Quantity>().to_string(), "1536Mi");
    assert_eq!((quantity("1") - quantity("1100m")).to_string(), "-100m");
    assert_eq!((quantity("256Mi") * 4).to_string(), "1Gi");
    assert_eq!((quantity("1001m").value(), quantity("-1u").milli_value(), quantity("1e30").value()), (2, -1, i64::MAX));
    assert_eq!(quantity("1500u").rounded_to_milli().to_string(), "2m");
}

const ANY: &str = "[+-]?[0-9]{1,45}(\\.[0-9]{0,45})?([numkMGTPE]|[KMGTPE]i|e-?[0-9]{1,9})?";

proptest! {
    #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

    #[test]
    fn printing_keeps_the_value_and_nothing_overflows(a in ANY, b in ANY, factor: i64) {
        let (a, b) = (quantity(&a), quantity(&b));
        prop_assert_eq!(quantity(&a.to_string()), a);
        prop_assert_eq!(a + b, b + a);
        prop_assert_eq!((a - b).is_negative(), a < b);
        prop_assert_eq!((a * factor).is_zero(), a.is_zero() || factor == 0);
    }

    #[test]
    fn agrees_with_integers(a: i32, b: i32, factor: i16) {
        let (a, b, factor) = (i64::from(a), i64::from(b), i64::from(factor));
        let (milli, kibi) = (quantity(&format!("{a}m")), quantity(&format!("{b}Ki")));
        prop_assert_eq!((milli + kibi).milli_value(), a + b * 1_024_000);
        prop_assert_eq!(milli.cmp(&kibi), a.cmp(&(b * 1_024_000)));
        prop_assert_eq!((milli * factor).milli_value(), a * factor);
    }
}
