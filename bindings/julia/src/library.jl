"The version of the library that is loaded."
version() = VersionNumber(call(headrace_library_version))

function listed_names(c_function)
    names = String[]
    while (name = call(c_function, length(names))) !== nothing
        push!(names, name)
    end
    return names
end

"The names that [`timer`](@ref) takes."
timer_names() = listed_names(headrace_library_timer_name)

"The names of the fixed schedules, simplest first."
schedule_names() = listed_names(headrace_library_schedule_name)

function written_line(c_function, arguments...)
    text = zeros(UInt8, 4096)
    call(c_function, arguments..., text, length(text))
    return String(resize!(text, findfirst(iszero, text) - 1))
end

"""
    describe_backend(name)

Load the back end `"cpu"`, `"cuda"` or `"ucx"` and describe it, or throw why it cannot be used.
"""
describe_backend(name::AbstractString) = written_line(headrace_library_describe_backend, name)

"One line that names the instructions that the built-in layers use on this CPU."
describe_kernels() = written_line(headrace_model_describe_kernels)
