// Builds an array and runs it. machine.py calls these; every argument is a 64-bit integer or a pointer.
#include <cmath>
#include <cstdlib>

#include "array.hpp"

#define EXPORTED extern "C" __attribute__((visibility("default")))

namespace {

// A graph that works on blocks gives many actions at once, but none has a buffer of more than this.
constexpr Int most_surplus_values = 32768;

template <class T> void fill_slot(std::vector<T*>& slots, Int slot, T* value) {
    slots.resize(std::max<size_t>(slots.size(), slot + 1));
    slots[slot] = value;
}
template <class T> T* in_slot(const std::vector<T*>& slots, Int slot) { return size_t(slot) < slots.size() ? slots[slot] : nullptr; }

Instance& instance_of(Actor& core, const Library* library) {
    for (Instance& instance : core.instances)
        if (instance.library == library) return instance;
    Instance& instance = core.instances.emplace_back(Instance{library, {}, std::vector<Int>(library->jump_count + 1)});
    const Library::Global *globals = library->globals, *end = globals + library->global_count;
    for (auto* global = globals; global != end; global++) {
        char* copy = global->initial;
        if (global->storage != Constant) copy = (char*)memcpy(allocate(core, global->bytes), global->initial, global->bytes);
        else core.memory.push_back({copy, global->bytes});
        instance.statics.push_back(copy);
    }
    // A static that starts out pointing into another must point into this tile's copy of it.
    for (auto* holder = globals; holder != end; holder++)
        for (Int at = 0; holder->storage == HoldsAddresses && at + 8 <= holder->bytes; at += 8) {
            char*& pointer = *(char**)(instance.statics[holder - globals] + at);
            for (auto* global = globals; global != end; global++)
                if (uintptr_t(pointer - global->initial) < uintptr_t(global->bytes))
                    pointer = instance.statics[global - globals] + (pointer - global->initial);
        }
    return instance;
}

// Returns whether anything can still move.
bool run_slice(Array& array) {
    if (array.fault.kind) return false;
    if (Actor* next = running = next_actor(array)) twin_switch(&array.host_stack_pointer, next->stack_pointer);
    return array.first_ready && !array.fault.kind;
}

void offer_value(Loop& loop, double value) {
    uint32_t bits;
    if (loop.input_is_float) bits = __builtin_bit_cast(uint32_t, float(value));
    else {
        double highest = std::ldexp(1, 8 * loop.input_bytes - 1);
        bits = uint32_t(Int(std::clamp(std::nearbyint(value), -highest, highest - 1))) & uint32_t(2 * highest - 1);
    }
    loop.partial_word |= bits << 8 * loop.partial_bytes;
    if ((loop.partial_bytes += loop.input_bytes) < 4) return;
    loop.feed->words.push_back({loop.offered, loop.partial_word, 0, 0});
    loop.partial_word = loop.partial_bytes = 0;
}

void collect_values(Array& array, Loop& loop) {
    Actor& drain = *loop.drain;
    for (Int i = 0; i < drain.crossed; i++) {
        const Word& word = drain.words[i];
        for (Int byte = 0; byte < 4; byte += loop.output_bytes) {
            // The values of one step's action are due one period after those of the step before.
            Int steps_ahead = (loop.waiting.size() - loop.next) / loop.outputs;
            Int latency = word.cycle - loop.offered - steps_ahead * loop.period;
            loop.latest_result = std::max(loop.latest_result, latency);
            int unused = 32 - 8 * loop.output_bytes;
            double value = loop.output_is_float ? double(__builtin_bit_cast(float, word.value))
                                                : double(int32_t(word.value >> 8 * byte << unused) >> unused);
            if (!std::isfinite(value)) array.fault = {NotANumber};
            loop.waiting.push_back(value);
        }
    }
    drain.words.erase(drain.words.begin(), drain.words.begin() + drain.crossed);
    drain.crossed = 0;
}

}  // namespace

EXPORTED Array* twin_array(Int lock_cycles, Int patience_cycles, Int most_words) {
    return new Array{.lock_cycles = lock_cycles, .patience_cycles = patience_cycles, .most_words = most_words};
}

EXPORTED void twin_delete(Array* array) {
    for (void* stack : array->stacks) free_stack(stack);
    for (void* block : array->allocations) free(block);
    delete array;
}

EXPORTED Actor* twin_actor(Array* array, Role role, Int clock, Int tile, Int header, Int gap) try {
    Actor& actor = array->actors.emplace_back();
    actor.array = array, actor.role = role, actor.number = array->actors.size() - 1;
    actor.clock = clock, actor.tile = tile, actor.header = header, actor.gap = gap;
    if (role == Merge) array->merges.push_back(&actor);
    start_coroutine(actor, role == Core ? run_core : run_transport);
    return &actor;
} catch (const std::bad_alloc&) {
    return nullptr;
}

EXPORTED void twin_fabric(Actor* port, Int beat_words, Int numerator, Int denominator) {
    port->beat_words = beat_words, port->numerator = numerator, port->denominator = denominator;
}

EXPORTED Channel* twin_channel(Actor* writer, Int slot, Int cause, Int payload_bytes, Int initial_tokens, Int places) {
    Channel& channel = writer->array->channels.emplace_back();
    channel.writer = writer, channel.cause = cause, channel.payload_bytes = payload_bytes;
    channel.written = initial_tokens, channel.mask = places - 1;
    channel.tokens.resize(places), channel.payloads.resize(places * payload_bytes);
    channel.ring = channel.tokens.data();
    fill_slot(writer->channels, slot, &channel);
    return &channel;
}

EXPORTED void twin_reader(Channel* channel, Actor* actor, Int slot, Int latency, Int credit, Int capacity) {
    auto& readers = actor->array->readers;
    Reader& reader = readers.emplace_back(Reader{channel, actor, latency, credit, capacity, Int(readers.size())});
    channel->readers.push_back(&reader);
    fill_slot(actor->readers, slot, &reader);
}

EXPORTED Kernel* twin_kernel(Actor* core, const Library* library, void* (*create)(), void (*call)(const Argument*, void*),
                             Int repetitions, Int cycles_before, Int cycles_after, Int stretch) {
    auto& kernels = core->array->kernels;
    Kernel& kernel = kernels.emplace_back(
        Kernel{&instance_of(*core, library), create, call, Int(kernels.size()), repetitions, cycles_before, cycles_after, stretch});
    core->kernels.push_back(&kernel);
    return &kernel;
}

EXPORTED void twin_argument(Kernel* kernel, const char* data, Int bytes) { kernel->constructor_arguments.emplace_back(data, data + bytes); }

// Ports are added in the order of the kernel's parameters. A buffer's free halves use the slot after its own.
EXPORTED Port* twin_port(Actor* core, Kernel* kernel, Link link, Int is_input, Int asynchronous, Int slot, Int bytes,
                         Int margin_bytes, Int cycles, Int packet_id) {
    Port& port = core->array->ports.emplace_back(Port{in_slot(core->readers, slot + !is_input), in_slot(core->channels, slot + is_input),
        core, link, bool(is_input), bool(asynchronous), bytes, margin_bytes, cycles, packet_id});
    for (int half = 0; half < (link == Buffer ? 2 : link == Parameter); half++) port.halves[half] = allocate(*core, bytes + margin_bytes);
    kernel->ports.push_back(&port);
    kernel->arguments.push_back({link == Parameter ? port.halves[0] : nullptr, uintptr_t(&port), unsigned(bytes + margin_bytes), unsigned(margin_bytes)});
    return &port;
}

EXPORTED void twin_follow(Port* source, Port* follower) { source->followers.push_back(follower); }

EXPORTED void twin_update(Port* port, const char* data) {
    port->values.emplace_back(data, data + port->bytes);
    if (port->actor->state == NeedsHost) wake(*port->actor);
}

EXPORTED Int twin_result(Port* port, char* data) {
    if (port->values.empty()) return false;
    memcpy(data, port->values.front().data(), port->bytes);
    if (!port->asynchronous) port->values.pop_front();
    return true;
}

EXPORTED void twin_offer(Actor* port, const Word* words, Int count, Int repeats) {
    port->words.insert(port->words.end(), words, words + count);
    port->closed = true, port->repeats = repeats;
    if (port->state == NeedsHost) wake(*port);
}

// Lets each core go on from `cycle` until it has done so many iterations in all, or without end if that is negative.
EXPORTED void twin_allow(Array* array, Int iterations, Int cycle, Int pause_cycle) {
    array->iterations_wanted = iterations, array->pause_cycle = pause_cycle;
    for (Actor& actor : array->actors) {
        if (actor.role != Core) continue;
        actor.deadline = std::min(actor.deadline, pause_cycle);
        if (actor.state == Finished && actor.iterations != iterations) {
            actor.stalls[Parameter] += std::max<Int>(cycle - actor.clock, 0);
            actor.clock = std::max(actor.clock, cycle), wake(actor);
        } else if (actor.state == Paused) wake(actor);
    }
}

EXPORTED Int twin_run(Array* array) { return catch_crashes(), run_slice(*array); }

EXPORTED void twin_close_loop(Actor* feed, Actor* drain, Int input_bytes, Int input_is_float, Int output_bytes, Int output_is_float,
                              Int outputs, Int first_cycle, Int period, Int bound) {
    Array& array = *feed->array;
    array.loop = {feed, drain, input_bytes, input_is_float, output_bytes, output_is_float, outputs, period, bound, first_cycle - period};
    array.last_progress = first_cycle;
    // What the graph sent at power-up left before the loop was closed.
    drain->words.erase(drain->words.begin(), drain->words.begin() + drain->crossed);
    drain->crossed = 0;
}

// Offers one step's values, and runs until nothing moves. Returns whether there is a new action.
EXPORTED Int twin_step(Array* array, const double* inputs, Int count, double* action) {
    Loop& loop = array->loop;
    if (array->fault.kind) return false;
    catch_crashes();
    Actor& feed = *loop.feed;
    array->last_progress = loop.offered += loop.period;
    feed.words.erase(feed.words.begin(), feed.words.begin() + feed.crossed);
    feed.crossed = 0;
    for (Int i = 0; i < count; i++) offer_value(loop, inputs[i]);
    if (feed.state == NeedsHost) wake(feed);
    while (run_slice(*array)) {}
    // The graph has come to rest without taking its input, and so never will.
    if (!array->fault.kind && feed.state == NeedsRoom) array->fault = {Endless, feed.number, -1};
    if (array->fault.kind) return false;

    collect_values(*array, loop);
    Int waiting = loop.waiting.size() - loop.next;
    if (waiting > loop.outputs + most_surplus_values) array->fault = {Surplus};
    if (waiting < loop.outputs || array->fault.kind) return false;
    if (Int latency = std::exchange(loop.latest_result, 0)) {
        loop.least_latency = std::min(loop.least_latency, latency), loop.most_latency = std::max(loop.most_latency, latency);
        if (latency > loop.bound) array->fault = {Late, 0, -1, -1, {latency}};
    }
    std::copy_n(&loop.waiting[loop.next], loop.outputs, action);
    if ((loop.next += loop.outputs) == loop.waiting.size()) loop.waiting.clear(), loop.next = 0;
    return true;
}

// What machine.py reads back, as rows of integers.
template <class... T> static void row(Int* values, T... x) { ((*values++ = Int(x)), ...); }
EXPORTED void twin_actor_state(const Actor* a, Int* values) {
    row(values, a->state, a->waits_on, a->clock, a->iterations, a->current ? a->current->number : -1, a->words.data(),
        a->words.size(), a->crossed, a->stalls[0], a->stalls[1], a->stalls[2], a->stalls[3]);
}
EXPORTED void twin_kernel_state(const Kernel* k, Int* values) {
    const bool by_laps = k->laps.count > k->calls.count;
    const Tally& tally = by_laps ? k->laps : k->calls;
    // Each return ends a lap too, which is not timed.
    row(values, k->calls.count, k->calls.count + (by_laps ? k->laps.count : 0), tally.least, tally.most, k->instance->counts.data());
}
EXPORTED void twin_array_state(const Array* a, Int* values) {
    const auto& f = a->fault;
    row(values, f.kind, f.actor, f.kernel, f.site, f.numbers[0], f.numbers[1], f.numbers[2], a->printed.data(), a->printed.size(),
        a->loop.least_latency, a->loop.most_latency);
}
