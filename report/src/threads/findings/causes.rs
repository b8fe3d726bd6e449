//! One finding for each category of loss, whatever the number of regions that share it.

use emul_profile::measurements::{Category, CodeSite, ParallelRegion};

use super::super::account::{Entries, gigabytes_per_second};
use super::super::{sum, words};
use super::Finding;
use crate::text::{compact, counted, grouped, percent};

const PLACES_NAMED: usize = 3;
/// A loop that hands out its iterations as it goes costs each thread about this many cycles more.
const COST_OF_SCHEDULING: u64 = 2000;
/// A task with less work than this many times the cost of a task is too small.
const GOOD_GRAIN: u64 = 10;
/// What a runtime takes to create and start a task, at the most.
const COST_OF_A_TASK: u64 = 2000;
/// The C library's random numbers, which get slower with more threads.
const SHARED_GENERATORS: [&str; 5] = ["rand", "random", "drand48", "lrand48", "mrand48"];

/// The title, the explanation and the advice.
type Words = (String, String, &'static str);

pub(super) fn findings(losses: &Entries) -> Vec<Finding> {
    let in_regions = |is_wanted: bool| {
        losses.under(Category::Imbalance).only(|entry| entry.region.is_some() == is_wanted)
    };
    type Wording = fn(&Entries) -> Words;
    let causes: [(Entries, Wording); 12] = [
        (losses.under(Category::Serial), serial),
        (in_regions(true), imbalance_in_regions),
        (in_regions(false), imbalance_in_team),
        (losses.under(Category::Ordering), ordering),
        (losses.under(Category::Barriers), barriers),
        (losses.under(Category::Tasks), tasks),
        (losses.under(Category::Forking), forking),
        (losses.under(Category::Bandwidth), bandwidth),
        (losses.under(Category::PageFaults), page_faults),
        (losses.under(Category::Sleeping), sleeping),
        (losses.under(Category::NoCore), no_core),
        (losses.under(Category::FewThreads), few_threads),
    ];
    let finding = |(entries, describe): (Entries, fn(&Entries) -> Words)| {
        let category = entries.all.first()?.category;
        let (title, explanation, advice) = describe(&entries);
        let kind = match category {
            Category::Barriers => "barrier",
            Category::Forking => "overhead",
            _ => category.name(),
        };
        let site = entries.main_site().cloned().unwrap_or_default();
        let lost = entries.cycles();
        Some(Finding { category, kind, lost, site, title, explanation, advice })
    };
    causes.into_iter().filter_map(finding).collect()
}

/// `, at a.c:3 in main`, or `, mostly at` that.
pub(super) fn at(entries: &Entries) -> String {
    let entries = entries.direct();
    let Some((site, most)) = entries.by_site().into_iter().next() else { return String::new() };
    let adverb = match most.cycles() as f64 / entries.cycles() as f64 {
        0.9.. => "",
        0.5.. => "mostly ",
        _ => "most of all ",
    };
    format!(", {adverb}at {}", words::site(site))
}

/// A sentence that lists the largest of several places.
fn largest<'a>(places: impl Iterator<Item = (&'a CodeSite, u64)>, whole: u64) -> String {
    let part = |(site, cycles)| format!("{} ({})", words::site(site), percent(cycles, whole));
    let parts: Vec<_> =
        places.filter(|it| it.1 >= whole / 20).take(PLACES_NAMED).map(part).collect();
    match parts.len() {
        0 | 1 => String::new(),
        _ => format!(" Its largest parts are at {}.", parts.join(", ")),
    }
}

pub(super) fn largest_sites(entries: &Entries) -> String {
    let entries = entries.direct();
    largest(entries.by_site().iter().map(|it| (it.0, it.1.cycles())), entries.cycles())
}

fn largest_regions(entries: &Entries) -> String {
    largest(entries.by_region().iter().map(|it| (&it.0.site, it.1.cycles())), entries.cycles())
}

/// `the parallel region at a.c:3 in main`, or how many there are.
fn regions(entries: &Entries) -> String {
    match &entries.by_region()[..] {
        [] => "parallel regions".to_owned(),
        [(region, most), ..] if most.cycles() >= entries.cycles() / 10 * 9 => {
            format!("the parallel region at {}", words::site(&region.site))
        }
        all @ [(region, _), ..] => {
            format!("{} parallel regions, led by {}", all.len(), words::site(&region.site))
        }
    }
}

fn work_in(region: &ParallelRegion) -> u64 {
    sum(region.work.iter().map(|it| it.1))
}

fn phases(entries: &Entries) -> u64 {
    sum(entries.all.iter().map(|entry| entry.phases))
}

/// `Of 2 threads, thread 2 does 75% of the work and thread 1 does 25%.`
fn shares(work: &[(u32, u64)]) -> String {
    let total = sum(work.iter().map(|it| it.1));
    let ends = work.iter().max_by_key(|it| it.1).zip(work.iter().min_by_key(|it| it.1));
    match ends.filter(|(most, least)| most.1 - least.1 > most.1 / 10) {
        Some((most, least)) => format!(
            "Of {} threads, thread {} does {} of the work and thread {} does {}.",
            work.len(),
            most.0,
            percent(most.1, total),
            least.0,
            percent(least.1, total),
        ),
        None => "The threads do about the same work in all, but at different times.".to_owned(),
    }
}

fn serial(entries: &Entries) -> Words {
    let run = entries.run;
    let alone = entries.cycles() / u64::from(run.cores - 1).max(1);
    let mut explanation =
        format!("One thread works alone for {} of the run.", percent(alone, run.elapsed));
    explanation += &largest_sites(entries);
    let is_whole_region = |region: &ParallelRegion| region.work.len() == 1;
    let lone = entries.by_region().into_iter().find(|it| is_whole_region(it.0));
    let advice = match lone.filter(|it| it.1.cycles() > entries.cycles() / 2) {
        Some((region, _)) => {
            explanation +=
                &format!(" The region at {} has only one thread.", region.site.position());
            "Check OMP_NUM_THREADS, and its `if` and `num_threads` clauses. libgomp runs the teams \
             of a `teams` region one after another: use `parallel`."
        }
        None if entries.main_site().is_some_and(|it| SHARED_GENERATORS.contains(&&*it.callee)) => {
            "It draws random numbers from one state, which threads would fight over. Give each \
             thread its own, as with `rand_r` or `erand48`, and then share that code among them."
        }
        None => "Share that code among the threads, or make it shorter.",
    };
    (format!("Serial code leaves the other cores idle{}", at(entries)), explanation, advice)
}

fn imbalance_in_regions(entries: &Entries) -> Words {
    let (run, by_region) = (entries.run, entries.by_region());
    let (region, worst) = &by_region[0];
    let threads = region.work.len().max(1) as u64;
    let per_phase = worst.cycles() / phases(worst).max(1) / threads;
    let mut explanation = match () {
        _ if worst.cycles() >= entries.cycles() / 10 * 9 => String::new(),
        _ => format!("In the region at {}: ", region.site.position()),
    };
    explanation += &shares(&region.work);
    let barriers = worst.only(|entry| !entry.site.frames.is_empty());
    if let Some((site, most)) =
        barriers.by_site().first().filter(|_| barriers.cycles() > worst.cycles() / 2)
    {
        let share = percent(most.cycles(), worst.cycles());
        explanation +=
            &format!(" {share} of the waiting is at the barrier at {}.", site.position());
    }
    explanation += &largest_regions(entries);
    let has_tasks = run
        .account
        .entries
        .iter()
        .any(|entry| entry.category == Category::Tasks && entry.region == worst.all[0].region);
    let task = run.account.tasks.iter().max_by_key(|task| task.longest);
    let advice = match task.filter(|_| has_tasks) {
        Some(task) => {
            let (site, longest) = (task.site.position(), compact(task.longest));
            explanation += &format!(" The longest task, from {site}, takes {longest} cycles.");
            "Split the longest tasks, or create them first."
        }
        None if per_phase < COST_OF_SCHEDULING && phases(worst) > 0 => {
            explanation += &format!(
                " A thread waits only {} cycles at a time, less than a dynamic schedule would cost.",
                grouped(per_phase)
            );
            ""
        }
        None => {
            "Spread the work evenly: if a loop's iterations differ, try schedule(dynamic) or \
             schedule(static, 1), and if they are few, collapse it with the loop inside."
        }
    };
    (format!("Load imbalance in {}", regions(entries)), explanation, advice)
}

fn imbalance_in_team(entries: &Entries) -> Words {
    let site = entries.main_site().map(|site| format!(" that run {}", words::site(site)));
    (
        format!("Load imbalance among the threads{}", site.unwrap_or_default()),
        shares(&entries.run.account.team),
        "Divide the work by its cost, or into smaller pieces that threads take as they finish.",
    )
}

fn ordering(entries: &Entries) -> Words {
    let callee = entries.main_site().map_or("", |site| &site.callee);
    let (what, advice) = match () {
        () if callee.contains("doacross") => (
            "Each iteration waits for the earlier ones that it depends on.",
            "Do less between `depend(sink)` and `depend(source)`.",
        ),
        () if callee.contains("GOMP_") || callee.contains("__kmpc_") => (
            "The `ordered` parts of a loop run one after another.",
            "Move the work out of the `ordered` block, and deal out iterations in turn with \
             schedule(static, 1).",
        ),
        () => ("They wait in the program's own code for another thread's signal.", ""),
    };
    let explanation = format!("{what}{}", largest_sites(entries));
    (format!("Threads wait for their turn{}", at(entries)), explanation, advice)
}

fn barriers(entries: &Entries) -> Words {
    let mut explanation =
        "This is the time to pass them, and not to wait for a slower thread.".to_owned();
    if let Some((region, its)) = entries.by_region().first().filter(|it| phases(&it.1) > 0) {
        let threads = region.work.len().max(1) as u64;
        explanation += &format!(
            " The region at {} passes {}, and a thread has {} cycles of work between two.",
            region.site.position(),
            counted(phases(its), "barrier"),
            compact(work_in(region) / threads / phases(its)),
        );
    }
    (
        format!("Barriers come too often{}", at(entries)),
        explanation + &largest_sites(entries),
        "Remove those that no thread depends on, as with `nowait`, or do more work between them.",
    )
}

fn tasks(entries: &Entries) -> Words {
    let all = &entries.run.account.tasks;
    let (count, work) = (sum(all.iter().map(|it| it.count)), sum(all.iter().map(|it| it.work)));
    let (grain, cost) = (work / count.max(1), entries.cycles() / count.max(1));
    let site =
        all.first().map_or_else(|| at(entries), |it| format!(", at {}", words::site(&it.site)));
    let explanation = format!(
        "{} do {} cycles of work each, and lose {} each to being created, found and waited for.",
        counted(count, "task"),
        compact(grain),
        compact(cost),
    );
    match grain < GOOD_GRAIN * COST_OF_A_TASK {
        true => (
            format!("The tasks are too small{site}"),
            explanation,
            "Make fewer and larger ones: below some size or depth, call the code directly.",
        ),
        false => (
            format!("Too few tasks are ready at a time{site}"),
            explanation,
            "Create more tasks before waiting for any, or loosen their dependences.",
        ),
    }
}

fn forking(entries: &Entries) -> Words {
    let (run, in_regions) = (entries.run, entries.only(|entry| entry.region.is_some()));
    if in_regions.cycles() <= entries.cycles() / 2 {
        let is_creation = entries.main_site().is_some_and(|site| {
            run.threads
                .iter()
                .filter_map(|it| it.created_at.as_ref())
                .any(|it| it.frames == site.frames)
        });
        let is_many = run.threads.len() as u64 > 2 * u64::from(run.cores);
        let (title, advice) = match is_many || is_creation {
            true => ("Creating and joining threads", "Create them once, and keep them in a pool."),
            false => ("Waking threads", "Hand over work in larger pieces."),
        };
        let explanation =
            format!("The program has {}.", counted(run.threads.len() as u64, "thread"));
        let title = format!("{title} keeps the cores from work{}", at(entries));
        return (title, explanation + &largest_sites(entries), advice);
    }
    let by_region = in_regions.by_region();
    let visits = sum(by_region.iter().map(|it| it.0.visits)).max(1);
    let work = sum(by_region.iter().map(|it| work_in(it.0)));
    let mut explanation = format!(
        "{} have {} cycles of work each, for all threads together, and forking and joining add {} \
         to the length of each.",
        counted(visits, "visit"),
        compact(work / visits),
        compact(in_regions.cycles() / u64::from(run.cores) / visits),
    );
    explanation += &largest_regions(&in_regions);
    let is_slower = |region: &&ParallelRegion| work_in(region) < region.elapsed;
    let slower: Vec<_> = by_region.iter().map(|it| it.0).filter(is_slower).collect();
    let gain = sum(slower.iter().map(|region| region.elapsed - work_in(region)));
    let advice = if gain > entries.cycles() / u64::from(run.cores) / 10 {
        let sites: Vec<_> = slower.iter().map(|region| region.site.position()).collect();
        explanation += &format!(" One thread would be faster at {}.", words::list(&sites, 6));
        "Run those serially when they have little work, with an `if` clause, or merge neighbouring \
         regions into one."
    } else {
        "Merge neighbouring regions into one, or move the region outside the loop around it."
    };
    (
        format!("Too little work for each fork and join in {}", regions(&in_regions)),
        explanation,
        advice,
    )
}

fn bandwidth(entries: &Entries) -> Words {
    let run = entries.run;
    let stalls = [0, 1].map(|level| sum(run.account.traffic.iter().map(|it| it.stalls[level])));
    let level = usize::from(stalls[1] >= stalls[0]);
    let name = ["LL", "RAM"][level];
    let mut explanation =
        format!("All cores together can move {} GB/s.", run.account.bandwidth[level]);
    let mut title = format!("The bandwidth to {name} is used up");
    if let Some((region, its)) = entries.by_region().first() {
        let index = its.all[0].region.unwrap_or(0) as usize;
        let rate = gigabytes_per_second(run, index)[level];
        explanation += &format!(" The region at {} moves {rate:.0}.", region.site.position());
        title += &format!(" in {}", regions(entries));
    }
    (
        title,
        explanation + &largest_regions(entries),
        "More threads will not help. Move fewer bytes: fuse loops, work in blocks that fit the \
         cache, or use smaller types.",
    )
}

fn page_faults(entries: &Entries) -> Words {
    (
        format!("The first use of memory takes page faults{}", at(entries)),
        format!(
            "The kernel maps each 4 KiB page, while other threads may wait.{}",
            largest_sites(entries)
        ),
        "Touch less new memory, let each thread touch pages of its own, or use huge pages.",
    )
}

fn sleeping(entries: &Entries) -> Words {
    let callee = entries.main_site().map_or("", |site| &site.callee);
    let call =
        if callee.is_empty() { String::new() } else { format!(" in {}", words::function(callee)) };
    let explanation = format!("They wait{call} for a time, or for something outside the process.");
    (format!("Threads sleep{}", at(entries)), explanation + &largest_sites(entries), "")
}

fn no_core(entries: &Entries) -> Words {
    let run = entries.run;
    let explanation = format!(
        "{} share {}. A core is idle or spins while a thread that is ready cannot have it.",
        counted(run.threads.len() as u64, "thread"),
        counted(run.cores.into(), "core"),
    );
    let advice = match run.threads.len() as u64 > run.cores.into() {
        true => "Use no more busy threads than cores.",
        false => "Bind each thread to a core of its own, or do not bind them.",
    };
    ("Threads wait for a core".to_owned(), explanation, advice)
}

fn few_threads(entries: &Entries) -> Words {
    let (run, cores) = (entries.run, counted(entries.run.cores.into(), "core"));
    let (subject, team) = match entries.by_region().first() {
        Some((region, _)) => (format!(" in {}", regions(entries)), region.work.len()),
        None => (String::new(), run.account.team.len()),
    };
    let explanation = match team < run.cores as usize {
        true => format!("{} have work, on {cores}.", counted(team as u64, "thread")),
        false => format!("Fewer threads have work at a time than the {cores}."),
    };
    (format!("Fewer busy threads than cores{subject}"), explanation, "Use a thread for each core.")
}
