//! Lists the requests in flight in Reactor Netty, and finds their routes in Spring WebFlux.
//!
//! Each event loop has a table of its channels. While a channel serves a request, one of its
//! attributes is the request's `HttpServerOperations`. That object subscribes to the response, so it
//! is the last in a chain of subscribers, some of which hold WebFlux's exchange. The other end of
//! that chain is what the request waits for.

use std::iter::successors;

use super::{
    netty,
    server::{Description, Listed, Ports, Server, Start},
    spans,
};
use crate::hotspot::heap::Heap;

const HANDLER: &str = "reactor/netty/http/server/HttpServer$HttpServerHandle";
/// A WebSocket has a subclass of this, and is no request.
const OPERATIONS: &str = "reactor/netty/http/server/HttpServerOperations";
const CLIENT_OPERATIONS: &str = "reactor/netty/http/client/HttpClientOperations";
const EXCHANGE: &str = "org/springframework/web/server/adapter/DefaultServerWebExchange";
const PATTERN: &str = "org.springframework.web.reactive.HandlerMapping.bestMatchingPattern";
/// The fields in which Reactor's operators keep the subscription that they wait for.
const UPSTREAM: [&str; 5] = ["s", "subscription", "activeSubscription", "qs", "main"];
/// An operator such as `flatMap` sets one of these once its first stage has given a value.
const LATER_STAGE: [&str; 2] = ["second", "inner"];
/// The fields in which a lambda keeps what it has captured.
const CAPTURED: [&str; 3] = ["arg$1", "arg$2", "arg$3"];
/// The exchange is five subscribers away, and tracers add a few.
const MAX_SUBSCRIBERS: usize = 64;
/// The source of a controller's call is about 50 subscribers away, and each filter adds some.
const MAX_WHOLE_CHAIN: usize = 256;
/// The state of the sink of `Mono.create` while its subscriber waits for the value.
const AWAITS_VALUE: i32 = 2;
const MAX_DECORATORS: usize = 4;
const MAX_ATTRIBUTES: usize = 32;

pub struct ReactorNetty;

impl Server for ReactorNetty {
    fn name(&self) -> &'static str {
        "Reactor Netty"
    }

    fn marker_classes(&self) -> &'static [&'static str] {
        &[HANDLER]
    }

    fn root(&self, heap: &Heap<'_>, task: u64) -> Option<u64> {
        netty::event_loop(heap, task)
    }

    fn list(&self, heap: &Heap<'_>, event_loop: u64) -> Option<Vec<Listed>> {
        let listed = |holder| {
            let request = attributes(heap, holder).find(|it| heap.is(*it, OPERATIONS))?;
            Some(Listed { request, holder })
        };
        let all = Vec::from_iter(netty::channels(heap, event_loop)?.into_iter().filter_map(listed));
        all.first().is_none_or(|it| self.start(heap, *it).is_some()).then_some(all)
    }

    fn start(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> Option<Start> {
        epoch_nanos(heap, heap.get(request, "timestamp")?).map(Start::Wall)
    }

    fn ports(&self, heap: &Heap<'_>, Listed { holder: channel, .. }: Listed) -> Option<Ports> {
        Ports::of_channel(heap, channel)
    }

    fn describe(
        &self,
        heap: &Heap<'_>,
        Listed { request, holder: channel }: Listed,
    ) -> Description {
        let of_exchange = exchange(heap, request).and_then(|it| heap.get(it, "attributes"));
        let pattern = of_exchange.and_then(|it| heap.look_up(it, PATTERN));
        Description {
            method: method(heap, request),
            pattern: pattern.and_then(|it| heap.text_of(it, "patternString")),
            span: attributes(heap, channel)
                .find_map(|it| spans::of_agent(heap, it))
                .or_else(|| spans::of_micrometer(heap, of_exchange?)),
            ..Description::default()
        }
    }

    fn is_calling(&self, heap: &Heap<'_>, Listed { request, .. }: Listed) -> bool {
        let last = heap.get(request, "outboundSubscription");
        let upstream = |it: &u64| later_stage(heap, *it).or_else(|| heap.any_of(*it, &UPSTREAM));
        let source = successors(last, upstream).take(MAX_WHOLE_CHAIN).last();
        source.and_then(|it| awaited_channel(heap, it)).is_some_and(|channel| {
            attributes(heap, channel).any(|it| heap.is(it, CLIENT_OPERATIONS))
        })
    }
}

/// Returns the stage that an operator has gone on to. In other operators `second` is a boolean.
fn later_stage(heap: &Heap<'_>, operator: u64) -> Option<u64> {
    let class = heap.class_name(operator)?;
    let has_stages = ["FlatMap", "ConcatMap"].iter().any(|it| class.contains(it));
    heap.any_of(operator, &LATER_STAGE).filter(|_| has_stages)
}

/// Returns the values of a channel's attributes.
fn attributes(heap: &Heap<'_>, channel: u64) -> impl Iterator<Item = u64> {
    let attributes = heap.get(channel, "attributes").and_then(|it| heap.elements(it));
    attributes.into_iter().flatten().take(MAX_ATTRIBUTES).filter_map(|it| heap.get(it, "value"))
}

/// Finds the exchange of a request, in the lambdas with which WebFlux handles its errors.
fn exchange(heap: &Heap<'_>, operations: u64) -> Option<u64> {
    let last = heap.get(operations, "outboundSubscription");
    let chain = successors(last, |it| heap.any_of(*it, &UPSTREAM)).take(MAX_SUBSCRIBERS);
    let lambdas = chain.filter_map(|it| heap.get(it, "nextFactory"));
    let mut captured = lambdas.flat_map(|it| CAPTURED.map(|field| heap.get(it, field))).flatten();
    // A cached or shared publisher leads on to the subscribers of another request.
    captured.find(|it| heap.is(*it, EXCHANGE) && is_exchange_of(heap, *it, operations))
}

fn is_exchange_of(heap: &Heap<'_>, exchange: u64, operations: u64) -> bool {
    let responses = successors(heap.get(exchange, "response"), |it| heap.get(*it, "delegate"));
    responses.take(MAX_DECORATORS).any(|it| heap.get(it, "response") == Some(operations))
}

/// Returns the channel on which the source of a chain waits for the header or the body of a response.
/// A source that is done still has its channel, which another call may have taken from the pool.
fn awaited_channel(heap: &Heap<'_>, source: u64) -> Option<u64> {
    let connection = match heap.value::<u8>(source, "inboundDone") {
        // A body that nobody asks for is waiting for its reader, and not for its sender.
        Some(0) if heap.value::<i64>(source, "receiverDemand")? > 0 => {
            heap.get(source, "parent")?
        }
        None if heap.value::<i32>(source, "state")? == AWAITS_VALUE => {
            heap.follow(source, &["disposable", "onCancel"])?
        }
        _ => return None,
    };
    heap.get(heap.get(connection, "connection").unwrap_or(connection), "channel")
}

fn method(heap: &Heap<'_>, operations: u64) -> Option<String> {
    heap.text_of(heap.follow(operations, &["nettyRequest", "method", "name"])?, "string")
}

/// Converts a request's timestamp to nanoseconds since 1970. From Reactor Netty 1.4 on it is an
/// `Instant`, and before that a `ZonedDateTime`.
fn epoch_nanos(heap: &Heap<'_>, timestamp: u64) -> Option<u64> {
    let (seconds, nanos): (i64, i32) = match heap.is(timestamp, "java/time/Instant") {
        true => heap.value(timestamp, "seconds").zip(heap.value(timestamp, "nanos"))?,
        false => seconds_and_nanos(heap, timestamp)?,
    };
    seconds.checked_mul(1_000_000_000)?.checked_add(nanos.into())?.try_into().ok()
}

fn seconds_and_nanos(heap: &Heap<'_>, zoned: u64) -> Option<(i64, i32)> {
    let local = heap.get(zoned, "dateTime")?;
    let (date, time) = (heap.get(local, "date")?, heap.get(local, "time")?);
    // The month and the day are shorts in some JDKs and bytes in others, and both fit the low byte.
    let small = |object, field| heap.value::<u8>(object, field).map(i64::from);
    let int = |object, field| heap.value::<i32>(object, field).map(i64::from);
    let days = epoch_day(int(date, "year")?, small(date, "month")?, small(date, "day")?);
    let minutes = (days * 24 + small(time, "hour")?) * 60 + small(time, "minute")?;
    let offset = int(heap.get(zoned, "offset")?, "totalSeconds")?;
    Some((minutes * 60 + small(time, "second")? - offset, heap.value(time, "nano")?))
}

/// Returns the number of days since 1970. Years are counted from March, so that a leap day is the
/// last of its year.
fn epoch_day(year: i64, month: i64, day: i64) -> i64 {
    /// The days from March of the year 0 to 1970.
    const DAYS_BEFORE_1970: i64 = 719_468;
    let (year, month) = if month < 3 { (year - 1, month + 9) } else { (year, month - 3) };
    // Each five months from March on have 153 days.
    let day_of_year = (153 * month + 2) / 5 + day - 1;
    365 * year + year / 4 - year / 100 + year / 400 + day_of_year - DAYS_BEFORE_1970
}
